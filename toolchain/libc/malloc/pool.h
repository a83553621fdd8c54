/* Included ahead of a file of musl's malloc, this makes it take its pages from the pool. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>

#include <../malloc/mallocng/meta.h>

/* Zeroed pages, or MAP_FAILED. */
hidden void *__pool_map(size_t size);
hidden void __pool_unmap(void *start, size_t size);
hidden void *__pool_remap(void *start, size_t old_size, size_t size);

#ifndef IN_POOL
#undef mmap
#undef mremap
/* What it maps as inaccessible is for its own records, which it keeps apart from the heap. */
#define mmap(at, size, protection, ...)                                                            \
    ((protection) == PROT_NONE ? __mmap(at, size, protection, __VA_ARGS__) : __pool_map(size))
#define munmap __pool_unmap
#define mremap(start, old_size, size, flags) __pool_remap(start, old_size, size)
#endif
