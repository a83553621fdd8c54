/* Hands out a store's addresses, lowest first, so that it stays at home for as long as it can. */
#include "store.h"

static void zero(occlum_store *store, uint64_t start, uint64_t end)
{
    static const char zeros[PAGE];
    if (store->cache.home) {
        memset((void *)(uintptr_t)(uint32_t)start, 0, end - start);
    } else if (store->type.discard) {
        if (store->cache.frames)
            __store_cache_forget(store, start, end);
        store->type.discard(store->state, start - store->base, end - start);
    } else {
        for (; start < end; start += PAGE)
            store_copy((void *)start, zeros, PAGE);
    }
}

static void drop_hole(occlum_store *store, size_t i)
{
    memmove(store->holes + i, store->holes + i + 1,
            (--store->hole_count - i) * sizeof(struct range));
}

/* From the start of a hole or the top: that at `wanted`, or if that is 0 the first with room. */
static uint64_t take(occlum_store *store, uint64_t wanted, uint64_t size)
{
    uint64_t start = 0;
    if (size > store->end - store->base)
        return 0;
    size = whole_pages(size);
    store_enter();
    for (size_t i = 0; i < store->hole_count && !start; i++) {
        struct range *hole = &store->holes[i];
        if (hole->end - hole->start >= size && (!wanted || wanted == hole->start)) {
            start = hole->start;
            if ((hole->start += size) == hole->end)
                drop_hole(store, i);
        }
    }
    if (!start && (!wanted || wanted == store->top) && size <= store->end - store->top) {
        start = store->top;
        store->top += size;
    }
    if (store->cache.home && store->top - store->base > store->cache.home * (uint64_t)PAGE)
        __store_cache_leave_home(store);
    if (start && start < store->highest)
        zero(store, start, least(start + size, store->highest));
    if (store->highest < store->top)
        store->highest = store->top;
    store_leave();
    return start;
}

uint64_t store_map(occlum_store *store, uint64_t size) { return take(store, 0, size); }

bool store_map_at(occlum_store *store, uint64_t start, uint64_t size)
{
    return take(store, start, size);
}

/* If there is no memory to note a hole in, its addresses are lost. */
static void add_hole(occlum_store *store, size_t i, struct range hole)
{
    size_t size = store->hole_room * sizeof hole;
    if (store->hole_count == store->hole_room) {
        struct range *more = __store_enlarge(store->holes, size, 2 * size + PAGE);
        if (!more)
            return;
        store->holes = more;
        store->hole_room = (2 * size + PAGE) / sizeof hole;
    }
    memmove(store->holes + i + 1, store->holes + i, (store->hole_count++ - i) * sizeof hole);
    store->holes[i] = hole;
}

void store_unmap(occlum_store *store, uint64_t start, uint64_t size)
{
    struct range hole = {start, start + whole_pages(size)};
    size_t i = 0;
    store_enter();
    if (!store->cache.home && store->type.discard)
        zero(store, hole.start, hole.end);
    while (i < store->hole_count && store->holes[i].end < start)
        i++;
    for (; i < store->hole_count && store->holes[i].start <= hole.end; drop_hole(store, i))
        if (store->holes[i].end == hole.start)
            hole.start = store->holes[i].start;
        else
            hole.end = store->holes[i].end;
    if (hole.end == store->top)
        store->top = hole.start;
    else
        add_hole(store, i, hole);
    store_leave();
}
