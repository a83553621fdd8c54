/* The steps of a change to an address space, for the files of this folder. */
#ifndef DOMAIN_CHANGE_H
#define DOMAIN_CHANGE_H

#include "domain/space/space.h"

/*
 * Takes from the quota what a change may need: `bytes` more, and two extents for each range that it
 * sets. Each extent may cost the host a mapping, and those are kept until the end.
 */
bool change_prepare(struct space *space, uint64_t bytes, size_t ranges);

/* The one refund: whatever was taken and the extents do not account for. Passes `result` on. */
int64_t change_settle(struct space *space, int64_t result);

/* How much more `new_size` charged bytes are than those of this range. */
static inline uint64_t growth(const struct space *space, uint64_t start, uint64_t size,
                              uint64_t new_size)
{
    return new_size - extents_charged(&space->extents, start, start + size);
}

/* These come between prepare and settle. An empty range needs nothing. */
int put_nothing(struct space *space, uint64_t start, uint64_t end);
int put_zeros(struct space *space, uint64_t start, uint64_t end, int kind);

#endif
