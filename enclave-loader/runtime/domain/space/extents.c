#include "domain/space/extents.h"

#include <stdlib.h>
#include <string.h>

bool extents_grow(struct extents *extents, size_t capacity)
{
    struct extent *list = realloc(extents->list, capacity * sizeof *list);
    if (!list)
        return false;
    if (!extents->count)
        list[extents->count++] = (struct extent){extents->start, USE_FREE, NULL};
    extents->list = list;
    extents->capacity = capacity;
    return true;
}

size_t extent_at(const struct extents *extents, uint64_t address)
{
    size_t low = 0, high = extents->count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(extents->list[middle].start <= address ? &low : &high) = middle;
    }
    return low;
}

uint64_t extent_end(const struct extents *extents, size_t index)
{
    return index + 1 < extents->count ? extents->list[index + 1].start : extents->end;
}

static bool is_mapped(int64_t use)
{
    return use >= 0;
}

static uint64_t count_bytes(const struct extents *extents, uint64_t start, uint64_t end,
                            bool (*counts)(int64_t use))
{
    uint64_t bytes = 0;
    for (size_t i = extent_at(extents, start); start < end; start = extent_end(extents, i++))
        if (counts(extents->list[i].use))
            bytes += (extent_end(extents, i) < end ? extent_end(extents, i) : end) - start;
    return bytes;
}

uint64_t extents_charged(const struct extents *extents, uint64_t start, uint64_t end)
{
    return count_bytes(extents, start, end, use_is_charged);
}

static bool is_locked(int64_t use)
{
    return is_mapped(use) && (use & KIND_LOCKED);
}

uint64_t extents_locked(const struct extents *extents, uint64_t start, uint64_t end)
{
    return count_bytes(extents, start, end, is_locked);
}

static bool is_in_vault(int64_t use)
{
    return use <= USE_VAULT;
}

uint64_t extents_in_vault(const struct extents *extents, uint64_t start, uint64_t end)
{
    return count_bytes(extents, start, end, is_in_vault);
}

static bool is_pinned(int64_t use)
{
    return use <= USE_CODE;
}

uint64_t extents_pinned(const struct extents *extents, uint64_t start, uint64_t end)
{
    return count_bytes(extents, start, end, is_pinned);
}

void extents_set(struct extents *extents, uint64_t start, uint64_t end, int64_t use,
                 struct source *source)
{
    if (start == end)
        return;
    extents->charged -= extents_charged(extents, start, end);
    extents->charged += use_is_charged(use) ? end - start : 0;

    struct extent *list = extents->list, added[2];
    size_t first = extent_at(extents, start), last = extent_at(extents, end), count = 0;
    size_t kept = first + (list[first].start < start), after = extents->count - last - 1;
    if (kept == 0 || list[kept - 1].use != use)
        added[count++] = (struct extent){start, use, source_hold(source)};
    if (end < extents->end && list[last].use != use)
        added[count++] = (struct extent){end, list[last].use, source_hold(list[last].source)};
    for (size_t i = kept; i <= last; i++)
        source_put(list[i].source);
    memmove(list + kept + count, list + last + 1, after * sizeof *list);
    memcpy(list + kept, added, count * sizeof *list);
    extents->count = kept + count + after;
}

void extents_drop_sources(struct extents *extents)
{
    for (size_t i = 0; i < extents->count; i++) {
        source_put(extents->list[i].source);
        extents->list[i].source = NULL;
    }
}

bool extents_free(const struct extents *extents, uint64_t start, uint64_t size)
{
    if (!extents_cover(extents, start, size))
        return false;
    size_t i = extent_at(extents, start);
    return extents->list[i].use == USE_FREE && start + size <= extent_end(extents, i);
}

bool extents_mapped(const struct extents *extents, uint64_t start, uint64_t size)
{
    return extents_cover(extents, start, size) &&
           count_bytes(extents, start, start + size, is_mapped) == size;
}

uint64_t extents_find_free(const struct extents *extents, uint64_t size)
{
    for (size_t i = extents->count; i--;) {
        uint64_t end = extent_end(extents, i);
        if (extents->list[i].use == USE_FREE && end - extents->list[i].start >= size)
            return end - size;
    }
    return 0;
}

/* At how many pages of this extent such a range can start. */
static uint64_t free_starts(const struct extents *extents, size_t i, uint64_t lowest, uint64_t size)
{
    const uint64_t start = extents->list[i].start > lowest ? extents->list[i].start : lowest;
    const uint64_t end = extent_end(extents, i);
    const bool fits = extents->list[i].use == USE_FREE && start + size <= end;
    return fits ? (end - size - start) / PAGE + 1 : 0;
}

uint64_t extents_pick_free(const struct extents *extents, uint64_t lowest, uint64_t size,
                           uint64_t random)
{
    uint64_t total = 0;
    for (size_t i = 0; i < extents->count; i++)
        total += free_starts(extents, i, lowest, size);
    if (!total)
        return 0;
    size_t i = 0;
    for (random %= total; random >= free_starts(extents, i, lowest, size); i++)
        random -= free_starts(extents, i, lowest, size);
    return extent_end(extents, i) - size - random * PAGE;
}

int64_t extents_new_use(struct extents *extents, int kind)
{
    return ++extents->last_serial << SERIAL_SHIFT | kind;
}

int64_t extents_code_use(const struct extents *extents, uint64_t start, uint64_t end)
{
    int64_t use = USE_CODE;
    while (use == extents->list[extent_at(extents, start - 1)].use ||
           use == extents->list[extent_at(extents, end)].use)
        use--;
    return use;
}

/* To the host, zeros differ only in their protection, and free pages are zeros with none. */
static bool host_may_join(int64_t use, int kind)
{
    const int seen = READ_WRITE | KIND_FILE | KIND_IMAGE;
    return (is_mapped(use) ? use & seen : PROT_NONE) == (kind & READ_WRITE);
}

/*
 * The extents must number no fewer than the host's mappings. The host joins fresh pages to a
 * neighbour like them, the lower first, but may not join two neighbours that have each been touched.
 */
int64_t extents_fresh_use(struct extents *extents, uint64_t start, uint64_t end, int kind)
{
    int64_t below =
        start > extents->start ? extents->list[extent_at(extents, start - 1)].use : USE_GUARD;
    int64_t above = extents->list[extent_at(extents, end)].use;
    if (below != above && (below & KIND) == kind)
        return below;
    bool untouched = !(kind & READ_WRITE) && !extents->hid_pages; /* so the host joins both */
    if (below != above && (above & KIND) == kind && (untouched || !host_may_join(below, kind)))
        return above;
    return extents_new_use(extents, kind);
}
