#include "domain/space.h"
#include "platform/pages.h"

#include <errno.h>

enum { COPY_STEP = 8 << 20, WORTH_MOVING = 128 << 10 };

/*
 * Takes from the quota what a change may need: `bytes` more, and two extents for each range that it
 * sets. Each extent may cost the host a mapping, and those are kept until the end.
 */
static bool prepare(struct space *space, uint64_t bytes, size_t ranges)
{
    struct extents *extents = &space->extents;
    size_t needed = extents->count + 2 * ranges;
    if (bytes > space_room(space))
        return false;
    if (needed > space->mappings) {
        if ((needed >= extents->capacity && !extents_grow(extents, 2 * needed + 8)) ||
            !quota_charge(space->quota, MAPPINGS, (long)(needed - space->mappings)))
            return false;
        space->mappings = needed;
    }
    if (bytes && !quota_charge(space->quota, MEMORY, (long)bytes))
        return false;
    space->bytes += bytes;
    return true;
}

/* The one refund: whatever was taken and the extents do not account for. Passes `result` on. */
static int64_t settle(struct space *space, int64_t result)
{
    if (space->bytes > space->extents.charged) {
        quota_refund(space->quota, MEMORY, (long)(space->bytes - space->extents.charged));
        space->bytes = space->extents.charged;
    }
    return result;
}

void space_refund(struct space *space)
{
    extents_drop_sources(&space->extents);
    quota_refund(space->quota, MEMORY, (long)space->bytes);
    quota_refund(space->quota, MAPPINGS, (long)(space->mappings + space->fixed_mappings));
    space->bytes = space->mappings = space->fixed_mappings = 0;
}

/* How much more `new_size` charged bytes are than those of this range. */
static uint64_t growth(const struct space *space, uint64_t start, uint64_t size, uint64_t new_size)
{
    return new_size - extents_charged(&space->extents, start, start + size);
}

int space_record_source(struct space *space, uint64_t start, uint64_t size, int64_t use,
                        struct source *source)
{
    if (!prepare(space, use_is_charged(use) ? size : 0, 1))
        return -ENOMEM;
    extents_set(&space->extents, start, start + size, use, source);
    return 0;
}

/* ---- The steps of a change, between prepare and settle. An empty range needs nothing. -------- */

static int put_nothing(struct space *space, uint64_t start, uint64_t end)
{
    struct extents *extents = &space->extents;
    if (start >= end)
        return 0;
    /*
     * The host joins hidden pages to free ones, which then count as touched, and may not be joined
     * to other free ones. So that a free extent stays one mapping, all of it is mapped afresh.
     */
    if (extents->hid_pages && extents_free(extents, start - PAGE, PAGE))
        start = extents->list[extent_at(extents, start - PAGE)].start;
    if (extents->hid_pages && extents_free(extents, end, PAGE))
        end = extent_end(extents, extent_at(extents, end));
    int error = platform_map_zero(start, end - start, PROT_NONE);
    if (!error)
        extents_set(extents, start, end, USE_FREE, NULL);
    return error;
}

static int put_zeros(struct space *space, uint64_t start, uint64_t end, int kind)
{
    struct extents *extents = &space->extents;
    int error = start < end ? platform_map_zero(start, end - start, kind & READ_WRITE) : 0;
    if (start < end && !error)
        extents_set(extents, start, end, extents_fresh_use(extents, start, end, kind), NULL);
    return error;
}

static int put_source(struct space *space, uint64_t start, uint64_t end, int kind,
                      struct backing backing)
{
    const uint64_t size = end - start;
    struct source model = {.handle = backing.file,
                           .shift = backing.offset - start,
                           .file = backing.owner,
                           .paid = kind & KIND_UNCHARGED ? size : 0,
                           .paid_total = &space->paid};
    struct source *source =
        kind & KIND_POOL ? source_new_pool(model, space->quota) : source_new(model);
    if (!source)
        return -ENOMEM;
    int error = kind & KIND_POOL ? platform_map_shared(start, size, kind & READ_WRITE)
                                 : platform_map_file(start, size, kind & READ_WRITE, backing.shared,
                                                     backing.file, backing.offset);
    if (!error)
        extents_set(&space->extents, start, end, extents_new_use(&space->extents, kind), source);
    source_put(source);
    return error;
}

static int kind_of(const struct space *space, struct backing backing)
{
    int kind = backing.kind | (backing.shared ? KIND_SHARED : 0);
    if (backing.file != ZEROS)
        return kind & KIND_IMAGE ? kind : kind | KIND_FILE;
    return backing.shared && space->forks ? kind | KIND_FILE | KIND_POOL | KIND_UNCHARGED : kind;
}

/* ---- Mapping --------------------------------------------------------------------------------- */

int64_t space_map(struct space *space, uint64_t start, uint64_t size, enum position position,
                  int protection, struct backing backing)
{
    const struct extents *extents = &space->extents;
    if (position == AT_HINT && !extents_free(extents, start, size))
        start = extents_find_free(extents, size);
    if (!extents_cover(extents, start, size))
        return -ENOMEM;
    if (position == AT_EXACTLY_IF_FREE && !extents_free(extents, start, size))
        return -EEXIST;
    const int kind = protection | kind_of(space, backing);
    const uint64_t more = growth(space, start, size, size);
    if (more > space_room(space) || !prepare(space, use_is_charged(kind) ? more : 0, 1))
        return -ENOMEM;
    int error = kind & (KIND_FILE | KIND_IMAGE)
                    ? put_source(space, start, start + size, kind, backing)
                    : put_zeros(space, start, start + size, kind);
    return settle(space, error ? error : (int64_t)start);
}

int space_unmap(struct space *space, uint64_t start, uint64_t size)
{
    const struct extents *extents = &space->extents;
    if (!extents_cover(extents, start, size))
        return -EINVAL;
    /* To unmap whole extents needs no room, so a process at its limit can get away from it. */
    uint64_t end = start + size;
    bool whole = !size || (extents->list[extent_at(extents, start)].start == start &&
                           extent_end(extents, extent_at(extents, end - 1)) == end);
    if (!whole && !prepare(space, 0, 1))
        return -ENOMEM;
    return (int)settle(space, put_nothing(space, start, end));
}

int space_protect(struct space *space, uint64_t start, uint64_t size, int protection)
{
    struct extents *extents = &space->extents;
    if (!extents_mapped(extents, start, size))
        return -ENOMEM;
    for (uint64_t at = start, end = start + size, stop; at < end; at = stop) {
        size_t i = extent_at(extents, at);
        int kind = extents->list[i].use & KIND, wanted = (kind & ~READ_WRITE) | protection;
        stop = extent_end(extents, i) < end ? extent_end(extents, i) : end;
        if (kind == wanted)
            continue;
        extents->hid_pages |= protection == PROT_NONE;
        int error = prepare(space, 0, 1) ? platform_protect(at, stop - at, protection) : -ENOMEM;
        if (error)
            return error;
        extents_set(extents, at, stop, extents_new_use(extents, wanted), extents->list[i].source);
    }
    return 0;
}

int space_discard(struct space *space, uint64_t start, uint64_t size, bool only_private_zeros)
{
    const struct extents *extents = &space->extents;
    int error = extents_mapped(extents, start, size) ? 0 : -ENOMEM;
    for (uint64_t at = start, end = start + size, stop; !error && at < end; at = stop) {
        size_t i = extent_at(extents, at);
        int kind = extents->list[i].use & (KIND_FILE | KIND_SHARED);
        stop = extent_end(extents, i) < end ? extent_end(extents, i) : end;
        if (kind && only_private_zeros)
            return -EINVAL;
        if (kind != KIND_SHARED) /* whose contents stay, although the host has it as private */
            error = platform_discard(at, stop - at);
    }
    return error;
}

void space_set_brk(struct space *space, uint64_t wanted)
{
    if (wanted < space->heap_start || wanted > space->extents.end)
        return;
    uint64_t old_end = PAGE_UP(space->brk), end = PAGE_UP(wanted);
    if (end > old_end ? space_map(space, old_end, end - old_end, AT_EXACTLY_IF_FREE, READ_WRITE,
                                  (struct backing){.file = ZEROS}) > 0
                      : !space_unmap(space, end, old_end - end))
        space->brk = wanted;
}

/* ---- Growing a mapping ----------------------------------------------------------------------- */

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
    const int visible = READ_WRITE | KIND_FILE | KIND_SHARED | KIND_POOL;
    size_t i = extent_at(extents, start), last = extent_at(extents, start + size - 1);
    int kind = extents->list[i].use & visible;
    while (++i <= last)
        if ((extents->list[i].use & visible) != kind)
            return -1;
    return kind;
}

/*
 * A place for a mapping that cannot grow where it is, or 0. Failing all else it slides down over
 * itself, by half of what is spare, so that it need not move again at each small step.
 */
static uint64_t find_destination(const struct extents *extents, struct range from, uint64_t size)
{
    uint64_t found = extents_find_free(extents, size);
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
    kind |= KIND_MOVED | (first->use & KIND_IMAGE);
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
    if (!place || !prepare(space, 0, parts + 2))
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
        if (!(error = platform_share(at, stop - at, to)))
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

int64_t space_remap(struct space *space, uint64_t start, uint64_t size, uint64_t new_size,
                    bool may_move)
{
    const struct extents *extents = &space->extents;
    if (!extents_mapped(extents, start, size))
        return -EFAULT;
    if (new_size <= size)
        return space_unmap(space, start + new_size, size - new_size) ? -ENOMEM : (int64_t)start;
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
    if (!place || !prepare(space, growth(space, start, size, new_size), 4))
        return -ENOMEM;
    struct range to = {place, place + new_size};
    int error = (kind & ~KIND_SHARED) == READ_WRITE ? move_writable(space, from, to, kind)
                                                    : move_pages(space, from, to, kind);
    return settle(space, error ? error : (int64_t)place);
}
