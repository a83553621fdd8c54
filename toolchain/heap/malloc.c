/*
 * musl's malloc, but each block is drawn at random from a pool of free slots of its class, which
 * musl's own code refills. Groups, headers and free are musl's, and so are all their checks.
 */
#include "heap.h"

#include <errno.h>
#include <stdlib.h>

#include <../malloc/mallocng/meta.h>

/* What it maps as inaccessible is for its own records, which must not follow the data by brk. */
#undef brk
#undef mmap
#undef malloc
#undef LOCK_OBJ_DEF
#define brk(address) ((uintptr_t)-1)
#define mmap(at, size, protection, ...)                                                            \
    ((protection) == PROT_NONE ? __heap_reserve(size) : __heap_map_group(size))
#define mprotect __mprotect
#define munmap __spare_unmap
#define LOCK_OBJ_DEF int __malloc_lock[1]
#define malloc unused_malloc
static void *unused_malloc(size_t);
#include <../malloc/mallocng/malloc.c>

enum { CLASSES = 48, MOST_SLOTS = 256, LEAST_SLOTS = 8, POOL_BYTES = 128 << 10 };
enum { INDEX_BITS = 5, MOST_OFFSET = 255 * UNIT };

/* A slot is its group's record, shifted, and its index. To musl it is in use. */
static struct pool {
    unsigned count, capacity;
    uintptr_t slots[MOST_SLOTS];
} pools[CLASSES];

static struct meta *group_of(uintptr_t slot)
{
    return (struct meta *)(slot >> INDEX_BITS);
}

static int index_of(uintptr_t slot)
{
    return slot & ((1 << INDEX_BITS) - 1);
}

static size_t room_of(int class)
{
    return UNIT * size_classes[class] - IB;
}

/* A power of two, so that one random byte picks evenly. */
static unsigned capacity_of(int class)
{
    unsigned capacity = MOST_SLOTS;
    while (capacity > LEAST_SLOTS && capacity * room_of(class) > POOL_BYTES)
        capacity /= 2;
    return capacity;
}

static int add_slot(struct pool *pool, int class)
{
    int index = alloc_slot(class, room_of(class));
    if (index < 0)
        return 0;
    struct meta *group = ctx.active[class];
    unsigned char *first = group->mem->storage;
    if (!index && !first[-3]) { /* there, a header of zeros would pass for a live block's */
        first[-3] = 255;
        *(uint16_t *)(first - 2) = (uint16_t)__heap_random_byte();
    }
    pool->slots[pool->count++] = (uintptr_t)group << INDEX_BITS | (uintptr_t)index;
    return 1;
}

static void *small_block(size_t size)
{
    const int class = size_to_class(size);
    struct pool *pool = &pools[class];
    const unsigned pick = __heap_random_byte();
    const unsigned offset = room_of(class) - size >= UNIT ? __heap_random_byte() : 0;
    wrlock();
    if (!pool->capacity)
        pool->capacity = capacity_of(class);
    while (pool->count < pool->capacity && add_slot(pool, class)) {
    }
    uintptr_t slot = 0;
    if (pool->count) { /* short of memory, the pool may not be full */
        uintptr_t *chosen = &pool->slots[pick * pool->count >> 8];
        slot = *chosen;
        *chosen = pool->slots[--pool->count];
    }
    unlock();
    return slot ? enframe(group_of(slot), index_of(slot), size, (int)offset) : 0;
}

/* As musl's, with room for any offset in the first page. */
static void *large_block(size_t size)
{
    const size_t pages = (size + IB + UNIT + MOST_OFFSET + PGSZ - 1) / PGSZ;
    struct group *memory = __spare_map(pages * PGSZ);
    if (memory == MAP_FAILED)
        return 0;
    wrlock();
    step_seq();
    struct meta *group = alloc_meta();
    if (group)
        *group = (struct meta){.mem = memory, .freeable = 1, .sizeclass = 63, .maplen = pages};
    unlock();
    if (!group) {
        __spare_unmap(memory, pages * PGSZ);
        return 0;
    }
    memory->meta = group;
    return enframe(group, 0, size, (int)__heap_random_byte());
}

static void *block(size_t size)
{
    return size < MMAP_THRESHOLD ? small_block(size) : large_block(size);
}

void __heap_empty_pools(void)
{
    for (int class = 0; class < CLASSES; class++)
        for (int left = MOST_SLOTS; left--;) {
            struct pool *pool = &pools[class];
            wrlock();
            uintptr_t slot = pool->count ? pool->slots[--pool->count] : 0;
            unlock();
            if (!slot)
                break;
            free(enframe(group_of(slot), index_of(slot), room_of(class), 0));
        }
}

void *__libc_malloc_impl(size_t size)
{
    if (size_overflows(size))
        return 0;
    void *found = block(size);
    if (!found) {
        __heap_empty_pools();
        if (!(found = block(size)))
            errno = ENOMEM;
    }
    return found;
}

void __malloc_atfork(int who)
{
    malloc_atfork(who);
    __heap_pages_atfork(who);
}
