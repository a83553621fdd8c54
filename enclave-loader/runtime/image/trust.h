/*
 * The trust store. A program must satisfy it as it was at the start and as it is now. So a
 * revocation takes effect at the next spawn, while a process that can write to the store cannot add
 * its own key.
 */
#ifndef IMAGE_TRUST_H
#define IMAGE_TRUST_H

#include "image/snapshot.h"
#include "occlum_loader.h"

struct trust_store {
    struct snapshot file;
    occlum_trust trust;
    occlum_trust_entry *entries;
};

struct trust {
    occlum_crypto crypto;
    char *path; /* NULL if it cannot be read again */
    struct trust_store first;
    struct mutex lock; /* guards the rest */
    struct trust_store latest;
};

/* `trust` starts as zeros. A failure returns a negative errno, and may set *why and *line. */
int trust_init(struct trust *trust, const char *path, const char **why, size_t *line);
void trust_destroy(struct trust *trust);

/* Asks the store as it is now. Returns 0, or -EACCES and sets *why. */
int trust_still_allows(struct trust *trust, const occlum_approval *approval, const char **why);

#endif
