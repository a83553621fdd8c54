/* musl's realloc. The loader would move a large block to a place that can be foreseen. */
#define _GNU_SOURCE
#include "heap.h"

#include <stdlib.h>

#include <../malloc/mallocng/meta.h>

static void *remap(void *start, size_t old_size, size_t size)
{
    void *moved = __heap_remap(start, old_size, size);
    if (moved != MAP_FAILED)
        return moved;
    __heap_empty_pools();
    return __heap_remap(start, old_size, size);
}

#undef mremap
#define mremap(start, old_size, size, flags) remap(start, old_size, size)
#include <../malloc/mallocng/realloc.c>
