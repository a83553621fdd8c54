/* A walk over the pages of one private extent that have been written. */
#ifndef DOMAIN_WRITTEN_H
#define DOMAIN_WRITTEN_H

#include "domain/space/extents.h"
#include "platform/pages.h"

struct written {
    struct page_run range, runs[64];
    uint64_t at;
    int next, count, batches;
    int error; /* once it is set, the walk is at its end */
};

static inline void written_start(struct written *walk, const struct extents *extents, size_t index)
{
    walk->range = (struct page_run){extents->list[index].start, extent_end(extents, index)};
    walk->at = walk->range.start;
    walk->next = walk->count = walk->batches = walk->error = 0;
}

static inline bool written_next(struct written *walk, struct page_run *run)
{
    const int capacity = sizeof walk->runs / sizeof *walk->runs;
    for (; walk->next == walk->count; walk->batches++) {
        if (walk->at == walk->range.end || walk->error)
            return false;
        int count = platform_written(&walk->at, walk->range.end, walk->runs, capacity);
        walk->error = count < 0 ? count : 0;
        walk->count = count < 0 ? 0 : count;
        walk->next = 0;
    }
    *run = walk->runs[walk->next++];
    return true;
}

/* From the end to the start. It asks the host again only if one answer did not hold all. */
static inline void written_rewind(struct written *walk)
{
    walk->next = 0;
    if (walk->batches > 1) {
        walk->at = walk->range.start;
        walk->count = 0;
    }
}

#endif
