#include "domain/space/change.h"
#include "platform/pages.h"

bool change_prepare(struct space *space, uint64_t bytes, size_t ranges)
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

int64_t change_settle(struct space *space, int64_t result)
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

int space_record_source(struct space *space, uint64_t start, uint64_t size, int64_t use,
                        struct source *source)
{
    if (!change_prepare(space, use_is_charged(use) ? size : 0, 1))
        return -ENOMEM;
    extents_set(&space->extents, start, start + size, use, source);
    return 0;
}

int put_nothing(struct space *space, uint64_t start, uint64_t end)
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

int put_zeros(struct space *space, uint64_t start, uint64_t end, int kind)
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
    else /* the host may have left inaccessible pages where the old ones were */
        space->extents.hid_pages = true;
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
    if (position == AT_EXACTLY && extents_pinned(extents, start, start + size))
        return -EPERM;
    const int kind = protection | kind_of(space, backing);
    const uint64_t more = growth(space, start, size, size);
    if (more > space_room(space) || !change_prepare(space, use_is_charged(kind) ? more : 0, 1))
        return -ENOMEM;
    if (space->future &&
        extents_locked(extents, extents->start, extents->end) + size > space->future_limit)
        return change_settle(space, -EAGAIN);
    int error = kind & (KIND_FILE | KIND_IMAGE)
                    ? put_source(space, start, start + size, kind, backing)
                    : put_zeros(space, start, start + size, kind);
    if (!error && space->future && space_lock(space, start, size, space->future)) {
        put_nothing(space, start, start + size);
        error = -EAGAIN;
    }
    return change_settle(space, error ? error : (int64_t)start);
}

int space_unmap(struct space *space, uint64_t start, uint64_t size)
{
    const struct extents *extents = &space->extents;
    if (!extents_cover(extents, start, size))
        return -EINVAL;
    return extents_pinned(extents, start, start + size) ? -EPERM
                                                        : space_unmap_code(space, start, size);
}

int space_unmap_code(struct space *space, uint64_t start, uint64_t size)
{
    const struct extents *extents = &space->extents;
    /* To unmap whole extents needs no room, so a process at its limit can get away from it. */
    uint64_t end = start + size;
    bool whole = !size || (extents->list[extent_at(extents, start)].start == start &&
                           extent_end(extents, extent_at(extents, end - 1)) == end);
    if (!whole && !change_prepare(space, 0, 1))
        return -ENOMEM;
    return (int)change_settle(space, put_nothing(space, start, end));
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
        if ((kind & KIND_NEVER_WRITTEN) && (protection & PROT_WRITE))
            return -EACCES;
        extents->hid_pages |= protection == PROT_NONE;
        int error =
            change_prepare(space, 0, 1) ? platform_protect(at, stop - at, protection) : -ENOMEM;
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
