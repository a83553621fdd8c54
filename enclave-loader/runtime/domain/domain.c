/*
 * Placement: the loader's duties 3 to 5. Both profiles use one layout, from a random base:
 *
 *   base - 0x10000   the link page: the host's address that the gate jumps through
 *   base + 0x10000   gs: the base page
 *   base + 0x11000   the gate
 *   at random        code, guard, data segments, guard, stack, heap
 *
 * All else in the reservation is inaccessible. In gs the region is the 4 GiB from base. In mpx it
 * is data, stack and heap. The link page is outside both, so that no domain learns a host address.
 */
#include "domain/domain.h"

#include <elf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define WINDOW (UINT64_C(1) << 32)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define READ_EXECUTE (PROT_READ | PROT_EXEC)

enum {
    GUARD = 0x10000,
    BASE_PAGE = 0x10000,
    GATE_PAGE = 0x11000,
    FIRST_IMAGE_PAGE = 0x20000,
    STACK_GUARD = 0x100000,
    MPX_SLIDE = 16 << 20,
    SPARE_WINDOWS = 4,
};

/*
 * Wiped gs windows, with their link, base and gate pages in place. A window's address hides
 * nothing, since gs code ignores those bits: what must be fresh is the place within the window.
 */
static struct mutex spare_lock;
static uint64_t spare_windows[SPARE_WINDOWS];
static int spare_count;

static uint64_t take_spare_window(void)
{
    mutex_lock(&spare_lock);
    uint64_t base = spare_count ? spare_windows[--spare_count] : 0;
    mutex_unlock(&spare_lock);
    return base;
}

static bool keep_spare_window(uint64_t base)
{
    if (platform_map_zero(base + FIRST_IMAGE_PAGE, WINDOW - FIRST_IMAGE_PAGE, PROT_NONE))
        return false;
    mutex_lock(&spare_lock);
    bool room = spare_count < SPARE_WINDOWS;
    if (room)
        spare_windows[spare_count++] = base;
    mutex_unlock(&spare_lock);
    return room;
}

/* All mpx domains of all runtimes in this process, whose label IDs must differ. */
static struct mutex mpx_lock;
static struct domain *mpx_domains;

static bool label_is_free(uint32_t id)
{
    for (const struct domain *other = mpx_domains; other; other = other->next_mpx)
        if (other->label >> 32 == id)
            return false;
    /* An ID that looked like a bound check would get the program refused by platform_misreads. */
    return id != 0 && !memchr(&id, 0x0f, sizeof id) && !memchr(&id, 0x1a, sizeof id) &&
           occlum_label_id_usable(id) && !platform_holds_label(id);
}

static void claim_label(struct domain *domain)
{
    uint32_t id;
    mutex_lock(&mpx_lock);
    do
        platform_random(&id, sizeof id);
    while (!label_is_free(id));
    domain->label |= (uint64_t)id << 32;
    domain->label_mask = UINT64_MAX;
    domain->next_mpx = mpx_domains;
    mpx_domains = domain;
    mutex_unlock(&mpx_lock);
}

static void release_label(const struct domain *domain)
{
    mutex_lock(&mpx_lock);
    struct domain **link = &mpx_domains;
    while (*link != domain)
        link = &(*link)->next_mpx;
    *link = domain->next_mpx;
    mutex_unlock(&mpx_lock);
}

static int place_gate(struct domain *domain, uint64_t base)
{
    if (domain->has_gate)
        return 0;
    /* jmp *link(%rip), after the 8-byte label */
    uint8_t body[6] = {0xff, 0x25};
    const int32_t to_link = -GUARD - (GATE_PAGE + 8 + (int32_t)sizeof body);
    memcpy(body + 2, &to_link, sizeof to_link);

    int error;
    if ((error = platform_protect(base - GUARD, PAGE, READ_WRITE)) ||
        (error = platform_protect(base + BASE_PAGE, 2 * PAGE, READ_WRITE)))
        return error;
    *(uint64_t *)(base - GUARD) = (uint64_t)platform_gate_entry;
    *(uint64_t *)(base + BASE_PAGE) = base;
    if (occlum_place_gate((uint32_t)(domain->label >> 32), body, sizeof body,
                          (void *)domain->gate) != OCCLUM_OK)
        return -EINVAL;
    if (!(error = platform_protect(base + BASE_PAGE, PAGE, PROT_READ)))
        error = platform_protect(domain->gate, PAGE, READ_EXECUTE);
    domain->has_gate = !error;
    return error;
}

static int place_shared_image(const struct domain *domain, const struct image *image)
{
    const occlum_image *checked = &image->checked;
    int error = platform_map_file(domain->confinement.code_start, checked->code_size, READ_EXECUTE,
                                  false, image->sealed, 0);
    if (error || !checked->data_initialized)
        return error;
    return platform_map_file(domain->data_start, checked->data_initialized, READ_WRITE, false,
                             image->sealed, checked->code_size);
}

static int place_own_image(const struct domain *domain, const occlum_image *image, const char **why)
{
    uint64_t code = domain->confinement.code_start;
    int error = platform_protect(code, image->code_size, READ_WRITE);
    if (error)
        return error;
    if (occlum_place_code(image, (uint32_t)(domain->label >> 32), (void *)code, image->code_size) ||
        occlum_place_data(image, (void *)domain->data_start, image->data_size))
        return -EINVAL;
    if (platform_misreads((const uint8_t *)code, image->code_used)) {
        *why = "this CPU misreads a bound check that has an index or a displacement, as qemu 7.2 "
               "does, and the program holds one";
        return -EACCES;
    }
    return platform_protect(code, image->code_size, READ_EXECUTE);
}

static int record(struct domain *domain, uint64_t start, uint64_t end, int protection)
{
    int error = extents_prepare(domain);
    if (!error)
        extents_set(domain, start, end, protection);
    return error;
}

static int protect_constants(struct domain *domain, const occlum_image *image)
{
    for (uint64_t i = 0; i < image->header_count; i++) {
        const occlum_program_header *header = &image->headers[i];
        if (header->type != PT_LOAD || (header->flags & (PF_W | PF_X)) || !header->memsz)
            continue;
        uint64_t start = domain->bias + (header->vaddr & -PAGE);
        uint64_t end = domain->bias + PAGE_UP(header->vaddr + header->memsz);
        int error = record(domain, start, end, PROT_READ);
        if (error || (error = platform_protect(start, end - start, PROT_READ)))
            return error;
    }
    return 0;
}

static int populate(struct domain *domain, const struct image *image, uint64_t base,
                    const char **why)
{
    const occlum_image *checked = &image->checked;
    uint64_t stack_guard = domain->data_start + checked->data_size;
    uint64_t zeros = domain->data_start + (domain->confinement.mpx ? 0 : checked->data_initialized);
    int error = domain_charge(domain, (int64_t)checked->data_size) ? 0 : -ENOMEM;
    if (error || (error = record(domain, domain->data_start, domain->heap_start, READ_WRITE)) ||
        (error = record(domain, stack_guard, domain->stack_start, PROT_NONE)) ||
        (error = place_gate(domain, base)) ||
        (error = platform_protect(zeros, stack_guard - zeros, READ_WRITE)) ||
        (error = platform_protect(domain->stack_start, domain->heap_start - domain->stack_start,
                                  READ_WRITE)) ||
        (error = domain->confinement.mpx ? place_own_image(domain, checked, why)
                                         : place_shared_image(domain, image)))
        return error;
    return protect_constants(domain, checked);
}

int domain_new(struct domain **result, const struct image *image, uint64_t memory, uint64_t stack,
               struct quota *quota, const char **why)
{
    const occlum_image *checked = &image->checked;
    bool mpx = checked->approval.profile == OCCLUM_PROFILE_MPX;
    if (checked->data_size > memory) {
        *why = "its data segments are larger than the memory limit";
        return -ENOMEM;
    }
    /* Each term is below 2^32, so the sum cannot wrap. */
    uint64_t span = FIRST_IMAGE_PAGE + checked->data_address - checked->code_address + STACK_GUARD +
                    stack + memory;
    if (memory >= WINDOW || stack >= WINDOW || span > WINDOW) {
        *why = "its code, memory and stack together do not fit in 4 GiB";
        return -ENOMEM;
    }
    uint64_t slide, room = mpx ? MPX_SLIDE : WINDOW - span;
    platform_random(&slide, sizeof slide);
    slide = slide % (room + 1) & -PAGE;

    struct domain *domain = aligned_alloc(alignof(struct domain), sizeof *domain);
    uint64_t size = (mpx ? span + slide : WINDOW) + GUARD;
    uint64_t spare = domain && !mpx ? take_spare_window() : 0;
    uint64_t base = spare || !domain ? spare : platform_reserve(GUARD, size);
    if (!base) {
        free(domain);
        return -ENOMEM;
    }
    uint64_t code = base + FIRST_IMAGE_PAGE + slide, bias = code - checked->code_address;
    uint64_t data = bias + checked->data_address;
    uint64_t stack_start = data + checked->data_size + STACK_GUARD;
    *domain = (struct domain){
        .confinement = {.code_start = code, .code_end = code + checked->code_size},
        .reserved = base - GUARD,
        .reserved_size = GUARD + size,
        .gate = base + GATE_PAGE,
        .has_gate = spare,
        .bias = bias,
        .data_start = data,
        .stack_start = stack_start,
        .heap_start = stack_start + stack,
        .brk = stack_start + stack,
        .data_end = base + slide + span,
        .label = OCCLUM_LABEL_MAGIC,
        .label_mask = UINT32_MAX,
        .lock = {{0}},
        .quota = quota_hold(quota),
    };
    if (mpx) {
        claim_label(domain);
        /* D ends in a page that is never mapped, so that one-past-the-end pointers pass checks. */
        platform_set_bounds(&domain->confinement, data, domain->data_end + PAGE - 1, domain->label);
    } else {
        domain->confinement.gs_base = base;
    }

    int error = populate(domain, image, base, why);
    if (error)
        domain_free(domain);
    else
        *result = domain;
    return error;
}

/* Unmapping wipes the pages. Only then may another domain have the label. */
void domain_free(struct domain *domain)
{
    if (domain->confinement.mpx || !domain->has_gate ||
        !keep_spare_window(domain->confinement.gs_base))
        platform_release(domain->reserved, domain->reserved_size);
    if (domain->confinement.mpx)
        release_label(domain);
    domain_refund(domain);
    free(domain->extents);
    quota_put(domain->quota);
    free(domain);
}

bool domain_is_label(const struct domain *domain, uint64_t address)
{
    uint64_t bytes;
    if (address < domain->confinement.code_start ||
        address > domain->confinement.code_end - sizeof bytes)
        return address == domain->gate;
    memcpy(&bytes, (const void *)address, sizeof bytes);
    return (bytes & domain->label_mask) == domain->label;
}

const char *domain_describe(const struct domain *domain, uint64_t address)
{
    uint64_t base = domain->reserved + GUARD;
    if (address - domain->reserved >= domain->reserved_size)
        return "outside the region";
    if (address - base < BASE_PAGE)
        return "a null pointer";
    if (address - base - BASE_PAGE < PAGE)
        return "the base page";
    if (address - domain->gate < PAGE)
        return "the gate";
    if (address >= domain->confinement.code_start && address < domain->confinement.code_end)
        return "the code";
    if (!domain_owns(domain, address, 1))
        return "a guard";
    if (address >= domain->heap_start)
        return "the heap";
    if (address >= domain->stack_start)
        return "the stack";
    return address >= domain->stack_start - STACK_GUARD ? "a stack overflow" : "a data segment";
}
