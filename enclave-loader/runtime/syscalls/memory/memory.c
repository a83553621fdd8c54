/* brk, mmap and their kin. The gate holds the address space's lock around each. */
#include "syscalls/memory/lent.h"

static struct space *space_of(const struct call *call)
{
    return &call->thread->domain->space;
}

/* The first argument of each call is a pointer. */
static uint64_t start_of(const struct call *call)
{
    return to_host(call->thread->domain, call->a[0]);
}

static long pointer_or_error(const struct call *call, int64_t result)
{
    return result < 0 ? result : (long)to_guest(call->thread->domain, (uint64_t)result);
}

/* A length in whole pages; one that would wrap stays too large for any domain. */
static uint64_t pages(uint64_t length)
{
    return length > -PAGE ? -PAGE : PAGE_UP(length);
}

static int check_protection(int protection)
{
    return protection & PROT_EXEC ? -EACCES : protection & ~READ_WRITE ? -EINVAL : 0;
}

long sys_brk(struct call *call)
{
    space_set_brk(space_of(call), start_of(call));
    return pointer_or_error(call, (int64_t)space_of(call)->brk);
}

static long map(const struct call *call, int handle, struct file *file)
{
    uint64_t start = start_of(call), flags = call->a[3];
    enum position position = flags & MAP_FIXED_NOREPLACE ? AT_EXACTLY_IF_FREE
                             : flags & MAP_FIXED         ? AT_EXACTLY
                                                         : AT_HINT;
    if (start % PAGE && position != AT_HINT)
        return -EINVAL;
    struct backing backing = {handle, flags & MAP_SHARED, call->a[5], file, 0};
    return pointer_or_error(call, space_map(space_of(call), start % PAGE ? 0 : start,
                                            pages(call->a[1]), position, (int)call->a[2], backing));
}

/* Puts the file, and on success gives its loan in its place. */
static int borrow(const struct call *call, struct file **file)
{
    struct file *lender = *file;
    const struct part part = {call->a[5], pages(call->a[1]), call->a[3] & MAP_SHARED,
                              call->a[2] & PROT_WRITE};
    if (part.shared && lender->changeable)
        admission_distrust_timestamps(&call->process->runtime->admission, (struct origin){-1, lender});
    int error = part.size > space_of(call)->limit
                    ? -ENOMEM
                    : lender->ops->lend(lender, &part, call->process->quota, file);
    file_put(lender);
    return error;
}

static long map_zeros_of(const struct call *call, const struct file *file, bool shared)
{
    const bool writes = shared && (call->a[2] & PROT_WRITE);
    return !file_readable(file) || (writes && !file_writable(file)) ? -EACCES
                                                                    : map(call, ZEROS, NULL);
}

static long map_file(const struct call *call)
{
    struct file *file = descriptor_get(&call->process->descriptors, (int)call->a[4]);
    if (!file)
        return descriptor_error(&call->process->descriptors, (int)call->a[4]);
    int error = file->ops->lend ? borrow(call, &file) : 0;
    if (error)
        return error;
    bool shared = call->a[3] & MAP_SHARED;
    int backing = file_map(file, shared);
    if (backing >= 0 && shared && file->changeable)
        admission_distrust_timestamps(&call->process->runtime->admission, on_host(backing));
    long result = file->ops->maps_zeros ? map_zeros_of(call, file, shared)
                  : backing < 0         ? backing
                                        : map(call, backing, file);
    file_put(file);
    return result;
}

long sys_mmap(struct call *call)
{
    int error = check_protection((int)call->a[2]);
    if (error)
        return error;
    if (!call->a[1] || !(call->a[3] & (MAP_SHARED | MAP_PRIVATE)) || call->a[5] % PAGE)
        return -EINVAL;
    return call->a[3] & MAP_ANONYMOUS ? map(call, ZEROS, NULL) : map_file(call);
}

long sys_munmap(struct call *call)
{
    if (call->a[0] % PAGE || !call->a[1])
        return -EINVAL;
    int error = space_unmap(space_of(call), start_of(call), pages(call->a[1]));
    if (!error)
        thread_unmapped(call->thread, start_of(call), pages(call->a[1]));
    return error;
}

long sys_mprotect(struct call *call)
{
    int protection = (int)call->a[2], error = check_protection(protection);
    if (error || call->a[0] % PAGE)
        return error ? error : -EINVAL;
    if ((protection & PROT_WRITE) &&
        (error = lent_make_writable(space_of(call), start_of(call), pages(call->a[1]))))
        return error;
    return space_protect(space_of(call), start_of(call), pages(call->a[1]), protection);
}

long sys_mremap(struct call *call)
{
    int flags = (int)call->a[3];
    if (call->a[0] % PAGE || !call->a[1] || !call->a[2] || (flags & ~MREMAP_MAYMOVE))
        return -EINVAL;
    int error = lent_grow(space_of(call), start_of(call), pages(call->a[2]));
    if (error)
        return error;
    return pointer_or_error(call, space_remap(space_of(call), start_of(call), pages(call->a[1]),
                                              pages(call->a[2]), flags));
}

/* Checks the first two arguments, which must be mapped pages of the domain's data. */
static int check_range(const struct call *call)
{
    if (call->a[0] % PAGE)
        return -EINVAL;
    const struct extents *extents = &space_of(call)->extents;
    return extents_mapped(extents, start_of(call), pages(call->a[1])) ? 0 : -ENOMEM;
}

long sys_madvise(struct call *call)
{
    int error = check_range(call), advice = (int)call->a[2];
    if (error)
        return error;
    if (advice == MADV_DONTNEED || advice == MADV_FREE)
        return space_discard(space_of(call), start_of(call), pages(call->a[1]), advice == MADV_FREE);
    bool hint = (advice >= MADV_NORMAL && advice <= MADV_WILLNEED) ||
                (advice >= MADV_HUGEPAGE && advice <= MADV_DODUMP);
    return hint ? 0 : -EINVAL;
}

long sys_msync(struct call *call)
{
    int error = check_range(call);
    if (error || (error = platform_sync(start_of(call), pages(call->a[1]), (int)call->a[2])))
        return error;
    return lent_write_back(space_of(call), start_of(call), pages(call->a[1]), call->a[2] & MS_SYNC);
}
