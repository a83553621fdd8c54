/* Growing a mapping, where it is or at a new place. */
#include "domain/space/change.h"
#include "platform/pages.h"

enum { COPY_STEP = 8 << 20, WORTH_MOVING = 128 << 10, WORTH_ROOM = 2 << 20 };

struct range {
    uint64_t start, end;
};

static uint64_t lower(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t higher(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* The kind of a range that is mapped and all alike, as a program can tell; or -1. */
static int one_kind(const struct extents *extents, uint64_t start, uint64_t size)
{
    const int visible = READ_WRITE | KIND_FILE | KIND_SHARED | KIND_POOL | KIND_NEVER_WRITTEN;
    size_t i = extent_at(extents, start), last = extent_at(extents, start + size - 1);
    int kind = extents->list[i].use & visible;
    while (++i <= last)
        if ((extents->list[i].use & visible) != kind)
            return -1;
    return kind;
}

/*
 * A place for a mapping that cannot grow where it is, or 0. So that it need not move again at each
 * small step, a large one gets a quarter of its size free above it. Failing all else it slides down
 * over itself, by half of what is spare.
 */
static uint64_t find_destination(const struct extents *extents, struct range from, uint64_t size)
{
    uint64_t found = extents_find_free(extents, size), roomy;
    if (found && size >= WORTH_ROOM && (roomy = extents_find_free(extents, PAGE_UP(size / 4 * 5))))
        return roomy;
    if (found || !extents_free(extents, from.start - PAGE, PAGE))
        return found;
    uint64_t low = extents->list[extent_at(extents, from.start - PAGE)].start;
    uint64_t high = extents_free(extents, from.end, PAGE)
                        ? extent_end(extents, extent_at(extents, from.end))
                        : from.end;
    return high - low < size ? 0 : low + ((high - low - size) / 2 & -PAGE);
}

/* Frees what is left of `from`. If the ranges overlap, `to` starts no higher. */
static void vacate(struct space *space, struct range from, struct range to)
{
    put_nothing(space, to.start > from.start ? from.start : higher(from.start, to.end), from.end);
}

/* For writable pages. Near its limit on data, the host may refuse to replace them. */
static void clear(struct space *space, uint64_t start, uint64_t end, int kind)
{
    static const uint8_t zeros[PAGE];
    if (put_zeros(space, start, end, kind))
        for (; start < end; start += PAGE)
            platform_copy((void *)start, zeros, PAGE);
}

/* For writable memory, which may be many of the host's mappings. */
static int move_by_copying(struct space *space, struct range from, struct range to, int kind)
{
    bool down = to.start < from.start;
    uint64_t size = from.end - from.start, head_end = down ? lower(to.end, from.start) : to.end;
    int error = put_zeros(space, to.start, head_end, kind);
    if (!error && down && (error = put_zeros(space, from.end, to.end, kind)))
        put_nothing(space, to.start, head_end);
    if (error)
        return error;

    for (uint64_t done = 0, step; done < size; done += step) {
        step = lower(size - done, COPY_STEP);
        platform_copy((void *)(to.start + done), (void *)(from.start + done), step);
        /* Only one copy was charged, so the host must not have to hold two. */
        uint64_t stale = higher(from.start + done, down ? to.start + done + step : 0);
        if (size > COPY_STEP)
            platform_discard(stale, from.start + done + step - stale);
    }
    if (down)
        clear(space, higher(from.start, to.start + size), lower(from.end, to.end), kind);
    vacate(space, from, to);
    return 0;
}

static int move_pages(struct space *space, struct range from, struct range to, int kind)
{
    struct extents *extents = &space->extents;
    const struct extent *first = &extents->list[extent_at(extents, from.start)];
    struct source *source = NULL;
    kind |= KIND_APART | (first->use & (KIND_IMAGE | KIND_NEVER_WRITTEN));
    if (first->source) {
        struct source model = *first->source;
        model.shift -= to.start - from.start;
        model.paid = 0; /* it is charged from now on */
        if (!(source = source_new(model)))
            return -ENOMEM;
    }
    int error = platform_move(from.start, from.end - from.start, to.start, to.end - to.start);
    if (!error) {
        extents_set(extents, to.start, to.end, extents_new_use(extents, kind), source);
        vacate(space, from, to);
    }
    source_put(source);
    return error;
}

/* Shared zeros keep the size that they were made with, so they grow by new ones beside them. */
static int64_t grow_pool(struct space *space, struct range from, uint64_t size, int protection,
                         bool stays)
{
    struct extents *extents = &space->extents;
    const uint64_t old_size = from.end - from.start;
    const uint64_t place = stays ? from.start : extents_find_free(extents, size);
    size_t parts = extent_at(extents, from.end - 1) - extent_at(extents, from.start) + 1;
    if (!place || !change_prepare(space, 0, parts + 2))
        return -ENOMEM;
    int64_t added = space_map(space, place + old_size, size - old_size, AT_EXACTLY, protection,
                              (struct backing){.file = ZEROS, .shared = true});
    if (added < 0 || stays)
        return added < 0 ? added : (int64_t)place;
    int error = 0;
    for (uint64_t at = from.start, stop; at < from.end && !error; at = stop) {
        const size_t i = extent_at(extents, at);
        const uint64_t to = place + (at - from.start);
        stop = lower(extent_end(extents, i), from.end);
        if (!(error = platform_share(at, stop - at, to, false)))
            extents_set(extents, to, to + (stop - at),
                        extents_new_use(extents, extents->list[i].use & KIND),
                        extents->list[i].source);
    }
    put_nothing(space, error ? place : from.start, error ? place + size : from.end);
    return error ? error : (int64_t)place;
}

/*
 * To move the pages saves a fault on each, but needs one mapping, and not every host can. Below the
 * heap lies the image, whose mapping would grow into its file.
 */
static int move_writable(struct space *space, struct range from, struct range to, int kind)
{
    const struct extents *extents = &space->extents;
    if (kind == READ_WRITE && from.end - from.start >= WORTH_MOVING &&
        from.start >= space->heap_start &&
        extent_at(extents, from.start) == extent_at(extents, from.end - 1)) {
        if (!move_pages(space, from, to, kind))
            return 0;
        platform_take_shortage(0);
    }
    return move_by_copying(space, from, to, kind);
}

static int64_t grow(struct space *space, uint64_t start, uint64_t size, uint64_t new_size,
                    bool may_move)
{
    const struct extents *extents = &space->extents;
    int kind = one_kind(extents, start, size);
    if (kind < 0)
        return -EFAULT;

    struct range from = {start, start + size};
    bool stays = extents_free(extents, from.end, new_size - size);
    if ((kind & KIND_POOL) && (stays || may_move))
        return grow_pool(space, from, new_size, kind & READ_WRITE, stays);
    if (stays && !(kind & KIND_FILE)) {
        int64_t added = space_map(space, from.end, new_size - size, AT_EXACTLY, kind & READ_WRITE,
                                  (struct backing){.file = ZEROS, .shared = kind & KIND_SHARED});
        return added < 0 ? added : (int64_t)start;
    }
    /* A file's private pages are away for a moment, which only a move may show to other threads. */
    if (!may_move && !(stays && (kind & KIND_SHARED)))
        return -ENOMEM;
    uint64_t place = stays ? start : find_destination(extents, from, new_size);
    if (!place || !change_prepare(space, growth(space, start, size, new_size), 4))
        return -ENOMEM;
    struct range to = {place, place + new_size};
    int error = (kind & ~KIND_SHARED) == READ_WRITE ? move_writable(space, from, to, kind)
                                                    : move_pages(space, from, to, kind);
    return change_settle(space, error ? error : (int64_t)place);
}

/* Pages move unlocked, since the host loses count of locked ones on the way. */
int64_t space_remap(struct space *space, uint64_t start, uint64_t size, uint64_t new_size,
                    bool may_move)
{
    if (!extents_mapped(&space->extents, start, size))
        return -EFAULT;
    if (new_size <= size)
        return space_unmap(space, start + new_size, size - new_size) ? -ENOMEM : (int64_t)start;
    const bool locked = extents_locked(&space->extents, start, start + size);
    if (locked && space_lock(space, start, size, UNLOCKED))
        return -ENOMEM;
    int64_t place = grow(space, start, size, new_size, may_move);
    if (locked && (place < 0 || space_lock(space, (uint64_t)place, new_size, LOCKED)))
        space_lock(space, place < 0 ? start : (uint64_t)place, size, LOCKED);
    return place;
}
