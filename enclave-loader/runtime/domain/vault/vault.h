/*
 * A domain's vault: the loader's duty 16. It is a reservation as large as the window, which only
 * the verifier's vault guard reaches. No address in it passes domain_owns.
 *
 * A block has the same offset in both. In the window that range is inaccessible, or is the block's
 * read-only alias. So a pointer to it can be taken for no other, and one extent of the address space
 * records and charges both. That extent is neither free nor mapped, so no other call changes it.
 *
 * Addresses are the window's, and they and the sizes are whole pages. Failures are negative errnos.
 */
#ifndef DOMAIN_VAULT_H
#define DOMAIN_VAULT_H

#include "domain/domain.h"

/* For a domain that does not run yet. A fork's child must have its parent's extents by then. */
int vault_init(struct domain *domain);
int vault_copy(struct domain *child, const struct domain *parent);

/* The caller holds the address space's lock. The first returns the address; 0 lets it choose. */
int64_t vault_allocate(struct domain *domain, uint64_t start, uint64_t size, bool alias);
int vault_free(struct domain *domain, uint64_t start, uint64_t size);

/* Whether a block has this address. Takes the lock. */
bool vault_stands_at(struct domain *domain, uint64_t address);

#endif
