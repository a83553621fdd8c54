/*
 * A domain's control area: the 4 GiB where policy 2 keeps return addresses. Every aligned word in
 * it is zero or a return site. So the runtime puts only zeros here, and words that it has read from
 * such an area.
 *
 * A program may point %rsp anywhere in it. Its pages are therefore inaccessible until they are
 * first touched, and are then charged like the heap's, in bytes and in mappings.
 */
#ifndef DOMAIN_CONTROL_H
#define DOMAIN_CONTROL_H

#include "domain/domain.h"

/* On some CPUs, two lines in use at the same offset of both areas would be slow. */
#define CONTROL_SKEW PAGE

/* For a domain whose window has a control area. */
int control_init(struct domain *domain);

/* Whether the address is in the area or at its end. */
static inline bool control_holds(const struct domain *domain, uint64_t address)
{
    return domain->window.control && address - domain->window.control <= CONTROL_AREA;
}

/* The control pointer for any 64 bits, of which only the low half counts. */
static inline uint64_t control_at(const struct domain *domain, uint64_t offset)
{
    return domain->window.control + (offset & 0xfffffff8);
}

/* A stack owns the part of the area at its own offsets, less the skew. */
static inline uint64_t control_of(const struct domain *domain, uint64_t stack)
{
    return control_at(domain, stack - CONTROL_SKEW);
}

/* From `stack`, where the first thread's starts, to the place that owns its control stack. */
uint64_t control_first_distance(const struct domain *domain, uint64_t stack);

/* Makes the word at this address accessible, and some below it. Takes the address space's lock. */
int control_commit(struct domain *domain, uint64_t address);

/* The same for whole pages of a domain that does not run yet. */
int control_commit_range(struct domain *domain, uint64_t start, uint64_t end);

/* Replaces each nonzero word. No thread runs, and the caller holds the address space's lock. */
void control_rewrite(const struct domain *domain,
                     uint64_t (*new_word)(const struct domain *, uint64_t word, const void *),
                     const void *argument);

/*
 * Gives back the pages that were owned by this range of data, if all of it is free. It does nothing
 * and returns false if `in_use`, a control pointer, is among them. The caller holds the lock.
 */
bool control_release(struct domain *domain, uint64_t start, uint64_t size, uint64_t in_use);

#endif
