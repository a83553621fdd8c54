/*
 * A copy of a domain of policy 2 in another window: the loader's duty 15. Data keeps its offsets,
 * and every real address that the verifier relies on is moved.
 */
#ifndef DOMAIN_FORK_H
#define DOMAIN_FORK_H

#include "domain/domain.h"

/* Takes the parent's lock. The copy is safe whatever runs meanwhile, and exact if nothing does. */
int domain_fork(struct domain **child, struct domain *parent, struct quota *quota);

/* The place in the child's window that has the same offset. */
static inline uint64_t forked_address(const struct domain *child, uint64_t address)
{
    return child->window.base + (uint32_t)address;
}

/* For the parent's registers as the gate returns them, where only these three are relied on. */
void domain_fork_registers(const struct domain *child, const struct domain *parent, uint64_t *reg);

/* For a domain with a lineage, at its end. Returns whether its window has been taken over. */
bool lineage_leave(struct domain *domain);

/* ---- For the files of this folder ------------------------------------------------------------ */

enum { SPARE_BYTES = 8 << 20 }; /* the most memory that a spare keeps */

struct spare {
    const struct lineage *lineage;
    struct window window;
    struct extents extents; /* only the places and the uses count */
};

struct lineage *lineage_join(struct domain *parent);
struct spare *spare_take(const struct lineage *lineage);
void spare_free(struct spare *spare, bool with_window);

/* Whether one of its mappings shows at this range what a new one would. It may add KIND_APART. */
bool spare_has(const struct spare *spare, uint64_t start, uint64_t end, int64_t *use);

/* For a child with the parent's extents. A `warm` one is in a spare window. */
int copy_written(const struct extents *parent, struct extents *child, bool warm);

#endif
