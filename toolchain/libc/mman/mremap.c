/* An mremap that gets malloc's spare pages out of its way. The runtime has no MREMAP_FIXED. */
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <sys/mman.h>

#include "../malloc/spare.h"
#include "syscall.h"

#pragma GCC optimize("Os")

/* With no room above it, a mapping that grows in small steps could be copied at each of them. */
static long move_with_room(void *start, size_t old_size, size_t size)
{
    size_t room = (size < SPARE_LARGE ? size : SPARE_LARGE) / 4 & -PAGESIZE;
    if (size - old_size >= room || size > SIZE_MAX / 2)
        return -ENOMEM;
    long moved = __syscall(SYS_mremap, start, old_size, size + room, MREMAP_MAYMOVE);
    if (moved >= 0)
        __syscall(SYS_mremap, moved, size + room, size, 0);
    return moved;
}

void *__mremap(void *start, size_t old_size, size_t size, int flags, ...)
{
    long result = __syscall(SYS_mremap, start, old_size, size, flags & ~MREMAP_MAYMOVE, 0);
    if (result == -ENOMEM && size >= SPARE_LARGE)
        __spare_release();
    if (result == -ENOMEM && flags == MREMAP_MAYMOVE)
        result = move_with_room(start, old_size, size);
    if (result == -ENOMEM) {
        __spare_release();
        result = __syscall(SYS_mremap, start, old_size, size, flags, 0);
    }
    return (void *)__syscall_ret(result);
}
weak_alias(__mremap, mremap);
