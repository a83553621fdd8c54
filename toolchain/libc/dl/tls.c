/*
 * The thread-local data of modules.
 *
 * occlum-cc compiles modules for the initial-exec model, so a module's block is at one distance
 * below every thread's pointer. Each thread has a reserve for them, under the program's own data.
 * It is filled from its far end, and a page of it that no module uses is never touched.
 */
#include "dl.h"

#include <sys/mman.h>

enum { SPARE = 64 << 10, MOST_SPARE = 1 << 30, LEAST_ALIGN = 4096 };

static struct tls_module reserve; /* musl copies the first `len` bytes to each new thread */

static void *map(size_t size)
{
    void *memory = __mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory != MAP_FAILED || FAIL("no memory for thread-local data") ? memory : NULL;
}

static bool read_spare(size_t *spare)
{
    const char *given = getenv("OCCLUM_TLS_RESERVE");
    char *end;
    *spare = given ? strtoul(given, &end, 10) : SPARE;
    return !given || (*given && !*end && *spare <= MOST_SPARE) ||
           FAIL("OCCLUM_TLS_RESERVE must be a number of bytes, up to %d", MOST_SPARE);
}

/* The reserve holds the modules that the program names, and has room to spare for later ones. */
static bool make_reserve(void)
{
    size_t size, align = LEAST_ALIGN;
    if (!read_spare(&size))
        return false;
    EACH_MODULE (each) {
        size += each->serial ? each->tls.size + each->tls.align : 0;
        align = each->tls.align > align ? each->tls.align : align;
    }
    __dl_program.tls.offset = libc.tls_head->offset;
    reserve.offset = round_up(__dl_program.tls.offset + size, align);
    reserve.align = align;
    return (reserve.image = map(reserve.offset));
}

/* Moves the first thread's data to where it has a reserve too. All must be relocated by now. */
bool __dl_tls_start(void)
{
    const size_t added = reserve.offset - __dl_program.tls.offset + sizeof(uintptr_t);
    const size_t size = round_up(libc.tls_size + added + reserve.align, 16);
    void *memory = map(size);
    if (!memory)
        return false;
    libc.tls_head->next = &reserve;
    libc.tls_cnt++;
    libc.tls_align = reserve.align;
    libc.tls_size = size;
    const uintptr_t canary = __pthread_self()->canary;
    pthread_t moved = __copy_tls(memory);
    moved->canary = canary;
    if (__init_tp(moved) < 0)
        a_crash();
    return true;
}

static const struct tls *overlapping(size_t offset, size_t size)
{
    EACH_MODULE (each)
        if (each->tls.offset > offset - size && each->tls.offset - each->tls.size < offset)
            return &each->tls;
    return NULL;
}

/* Takes the first gap that fits. A block is free again once its module has left the list. */
bool __dl_tls_place(struct module *module)
{
    struct tls *tls = &module->tls;
    if (module == &__dl_program)
        return make_reserve();
    if (!tls->size)
        return true;
    if (tls->align > reserve.align)
        return FAIL("%s: its thread-local data is aligned to more than %zu bytes", name_of(module),
                    reserve.align);
    size_t offset = reserve.offset;
    while (offset >= __dl_program.tls.offset + tls->size) {
        const struct tls *other = overlapping(offset, tls->size);
        if (!other)
            return (tls->offset = offset);
        offset = (other->offset - other->size) & -tls->align;
    }
    return FAIL("%s: no room for its %zu bytes of thread-local data; raise OCCLUM_TLS_RESERVE",
                name_of(module), tls->size);
}

static void fill(char *block, const struct tls *tls)
{
    memcpy(block, tls->image, tls->image_size);
    memset(block + tls->image_size, 0, tls->size - tls->image_size);
}

/* Gives every thread, those to come too, the first contents of a module that is relocated. */
void __dl_tls_fill(const struct module *module)
{
    const struct tls *tls = &module->tls;
    if (!tls->size)
        return;
    sigset_t signals;
    __block_app_sigs(&signals);
    __inhibit_ptc();
    __tl_lock();
    const size_t at = reserve.offset - tls->offset;
    fill((char *)reserve.image + at, tls);
    if (at + tls->size > reserve.len)
        reserve.len = at + tls->size;
    pthread_t self = __pthread_self(), each = self;
    do
        fill((char *)each - tls->offset, tls);
    while ((each = each->next) != self);
    __tl_unlock();
    __release_ptc();
    __restore_sigs(&signals);
}

/* musl calls this between two notices of a timer, which share a thread. */
void __reset_tls(void)
{
    __dl_lock(&__dl_state);
    EACH_MODULE (each)
        if (each->tls.size)
            fill(tls_block(each), &each->tls);
    __dl_unlock(&__dl_state);
}

/* A module's ID, as dlinfo and dl_iterate_phdr give it, is its block's offset. */
void *__tls_get_addr(tls_mod_off_t *variable)
{
    return (char *)__pthread_self() - variable[0] + variable[1];
}
