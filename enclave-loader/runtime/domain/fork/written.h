/* A walk over the pages of an address space's private extents that have been written. */
#ifndef DOMAIN_WRITTEN_H
#define DOMAIN_WRITTEN_H

#include "domain/space/extents.h"
#include "platform/pages.h"

enum { WRITTEN_RUNS = 64 };

/* It keeps the host's last answer, which usually covers several extents. */
struct written {
    const struct extents *extents;
    struct page_run answered, runs[WRITTEN_RUNS];
    int count;
    struct page_run rest; /* of the extent */
    int error;            /* once it is set, the walk is at its end */
};

static inline bool extent_may_be_written(const struct extents *extents, size_t index)
{
    const int64_t use = extents->list[index].use;
    return use >= 0 && !(use & KIND_SHARED) && ((use & READ_WRITE) || extents->hid_pages);
}

/* For a walk that starts as zeros but for `extents`. It may come back to the same extent. */
void written_go_to(struct written *walk, size_t index);
bool written_next(struct written *walk, struct page_run *run);

#endif
