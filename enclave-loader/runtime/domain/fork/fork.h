/*
 * A copy of a domain of policy 2 in another window: the loader's duty 15. Data keeps its offsets,
 * and every real address that the verifier relies on is moved.
 */
#ifndef DOMAIN_FORK_H
#define DOMAIN_FORK_H

#include "domain/domain.h"

/* It takes the parent's lock. The copy is safe whatever runs meanwhile, and exact if nothing does. */
int domain_fork(struct domain **child, struct domain *parent, struct quota *quota);

/* The place in the child's window that has the same offset. */
static inline uint64_t forked_address(const struct domain *child, uint64_t address)
{
    return child->window.base + (uint32_t)address;
}

/* For the parent's registers as the gate returns them, where only these three are relied on. */
void domain_fork_registers(const struct domain *child, const struct domain *parent, uint64_t *reg);

/* copy.c: writes into the child, `distance` away, the pages that the parent has written. */
int copy_written(const struct extents *parent, struct extents *child, uint64_t distance);

#endif
