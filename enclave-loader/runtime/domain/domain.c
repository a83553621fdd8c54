#include "domain/control.h"
#include "domain/fork/fork.h"
#include "domain/live/loaded.h"
#include "domain/shuffle/shuffle.h"
#include "domain/vault/vault.h"

#include <stdlib.h>
#include <string.h>

enum {
    STACK_GUARD = 0x100000,
    MPX_SLIDE = 16 << 20,
    FIXED_MAPPINGS = 7, /* link page, base page, gate, code, three guards */
};

static int fill(struct domain *domain, struct image *image, uint64_t bias, const char **why)
{
    struct space *space = &domain->space;
    uint64_t stack = domain->stack_start, size = domain->stack_end - stack;
    int error;
    if ((error = module_place(&domain->program, image, bias, &domain->window, space, why)) ||
        (error = space_record(space, stack - STACK_GUARD, STACK_GUARD, USE_GUARD)) ||
        (error = space_record(space, stack, size, READ_WRITE | KIND_UNCHARGED)) ||
        (error = platform_protect(stack, size, READ_WRITE)) ||
        (domain->window.control && (error = control_init(domain))) ||
        (image->needs_vault && (error = vault_init(domain))))
        return error;
    domain_confine(domain);
    return 0;
}

void domain_confine(struct domain *domain)
{
    const struct space *space = &domain->space;
    struct confinement *confinement = &domain->confinement;
    confinement->code = &domain->program.code;
    confinement->control_start = domain->control.extents.start;
    confinement->control_end = domain->control.extents.end;
    /* D ends in a page that is never mapped, so that one-past-the-end pointers pass checks. */
    if (domain->window.mpx)
        platform_set_bounds(confinement, space->extents.start, space->extents.end + PAGE - 1,
                            domain->window.label);
    else
        confinement->gs_base = domain->window.base;
}

struct domain *domain_allocate(const struct convention *convention, bool mpx, uint64_t size,
                               const struct window *window, struct quota *quota)
{
    if (!quota_charge(quota, MAPPINGS, FIXED_MAPPINGS))
        return NULL;
    struct domain *domain = aligned_alloc(alignof(struct domain), sizeof *domain);
    if (domain)
        *domain = (struct domain){.convention = convention, .references = 1};
    if (domain && window)
        domain->window = *window;
    if (domain && (window || !window_open(&domain->window, mpx, convention->split, size))) {
        domain->origin = convention->split ? domain->window.base : 0;
        domain->space = (struct space){.forks = convention->split,
                                       .quota = quota_hold(quota),
                                       .fixed_mappings = FIXED_MAPPINGS};
        return domain;
    }
    free(domain);
    quota_refund(quota, MAPPINGS, FIXED_MAPPINGS);
    return NULL;
}

int domain_new(struct domain **result, struct image *image, uint64_t memory, uint64_t stack,
               struct quota *quota, const char **why)
{
    const occlum_image *checked = &image->checked;
    bool mpx = image_is_mpx(image);
    const struct convention *convention = convention_of(image);
    if (convention->split && (*why = platform_refuses_returns()))
        return -EACCES;
    if (checked->data_size > memory) {
        *why = "its data segments are larger than the memory limit";
        return -ENOMEM;
    }
    /* Each term is below 2^32, so the sum cannot wrap. */
    uint64_t span = FIRST_IMAGE_PAGE + checked->data_address - checked->code_address + STACK_GUARD +
                    stack + memory;
    /* An offset just past the data must still fit in 32 bits. */
    const uint64_t room = convention->split ? GS_WINDOW - PAGE : GS_WINDOW;
    if (memory >= GS_WINDOW || stack >= GS_WINDOW || span > room) {
        *why = "its code, memory and stack together do not fit in 4 GiB";
        return -ENOMEM;
    }
    const uint64_t arena = image->table ? shuffle_arena_size(image, room - span) : 0;
    if ((span += arena) > room) {
        *why = "its code, the room to shuffle it, its memory and its stack do not fit in 4 GiB";
        return -ENOMEM;
    }
    /* More addresses than the limit can fill, so that a large mapping has somewhere to move to. */
    uint64_t spare = (room - span) / 2 & -PAGE, slide;
    span += memory < spare ? memory : spare;
    /* The offsets that are left above the data are those of the first thread's control stack. */
    uint64_t above = convention->split && room - span >= stack ? stack : 0;
    platform_random(&slide, sizeof slide);
    slide = slide % ((mpx ? MPX_SLIDE : room - span - above) + 1) & -PAGE;

    struct domain *domain =
        domain_allocate(convention, mpx, mpx ? span + slide : GS_WINDOW, NULL, quota);
    if (!domain)
        return -ENOMEM;
    uint64_t start = domain->window.base + slide;
    uint64_t bias = start + FIRST_IMAGE_PAGE + arena - checked->code_address;
    uint64_t data = bias + checked->data_address;
    domain->stack_start = data + checked->data_size + STACK_GUARD;
    domain->stack_end = domain->stack_start + stack;
    domain->space.extents = (struct extents){.start = data, .end = start + span};
    domain->space.limit = memory;
    domain->space.heap_start = domain->space.brk = domain->stack_end;
    int error = fill(domain, image, bias, why);
    if (!error && arena)
        error = shuffle_init(domain, arena, why);
    if (error)
        domain_put(domain);
    else
        *result = domain;
    return error;
}

struct domain *domain_hold(struct domain *domain)
{
    domain->references++;
    return domain;
}

static void refund(struct domain *domain)
{
    if (domain->shuffle)
        shuffle_end(domain);
    loaded_refund(domain);
    space_refund(&domain->space);
    if (domain->space.partner)
        space_refund(&domain->control);
    if (domain->program.image)
        image_end_use(domain->program.image);
    domain->program.image = NULL;
}

void domain_refund_early(struct domain *domain)
{
    if (domain->references == 1)
        refund(domain);
}

void domain_put(struct domain *domain)
{
    if (--domain->references)
        return;
    refund(domain);
    if (!domain->lineage || !lineage_leave(domain))
        window_close(&domain->window);
    quota_put(domain->space.quota);
    free(domain->space.extents.list);
    free(domain->control.extents.list);
    free(domain);
}

const struct module *domain_module_at(const struct domain *domain, uint64_t address)
{
    return (const struct module *)code_range_at(&domain->program.code, address);
}

bool domain_is_label(const struct domain *domain, uint64_t address)
{
    uint64_t bytes;
    const struct module *module = domain_module_at(domain, address);
    if (!module || module->code.end - address < sizeof bytes)
        return address == window_gate(&domain->window);
    return platform_copy(&bytes, (const void *)address, sizeof bytes) &&
           (bytes & domain->window.label_mask) == domain->window.label;
}

const char *domain_describe(const struct domain *domain, uint64_t address)
{
    uint64_t offset = address - domain->window.base;
    if (domain->window.vault && address - domain->window.vault < GS_WINDOW)
        return "a free part of the vault";
    if (offset + WINDOW_GUARD >= domain->window.size + 2 * WINDOW_GUARD)
        return "outside the region";
    if (offset < BASE_PAGE)
        return "a null pointer";
    if (offset - BASE_PAGE < PAGE)
        return "the base page";
    if (offset - GATE_PAGE < PAGE)
        return "the gate";
    if (domain_module_at(domain, address))
        return "the code";
    if (loaded_at(domain, address))
        return "a module's data";
    if (!domain_owns(domain, address, 1))
        return "a guard";
    if (address >= domain->stack_end)
        return "the heap";
    if (address >= domain->stack_start)
        return "the stack";
    return address >= domain->stack_start - STACK_GUARD ? "a stack overflow" : "a data segment";
}
