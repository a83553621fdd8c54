/* musl's mmap, made to work with malloc's spare pages. libc itself calls __mmap. */
#include <errno.h>
#include <sys/mman.h>

#include "../malloc/spare.h"

static void *map_once(void *, size_t, int, int, int, off_t);
#define __mmap map_once
#define mmap __musl_mmap /* an alias that nothing uses */
#include <../mman/mmap.c>
#undef __mmap
#undef mmap

volatile int __spare_off;

static void no_spare_pages(void) {}
weak_alias(no_spare_pages, __spare_release);

void *__mmap(void *start, size_t size, int protection, int flags, int file, off_t offset)
{
    int saved_errno = errno;
    for (int release = size >= SPARE_LARGE;; release = 1, errno = saved_errno) {
        if (release)
            __spare_release();
        void *mapped = map_once(start, size, protection, flags, file, offset);
        if (mapped != MAP_FAILED || errno != ENOMEM || release)
            return mapped;
    }
}

weak void *mmap(void *start, size_t size, int protection, int flags, int file, off_t offset)
{
    if (start) { /* it may be that of a block, or of spare pages */
        __spare_off = 1;
        __spare_release();
    }
    return __mmap(start, size, protection, flags, file, offset);
}
