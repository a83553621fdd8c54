/*
 * What a mapping shows, unless that is private zeros. A source belongs to one address space, whose
 * extents hold it. It keeps what it shows alive, and so charged, and lets a fork map it again.
 */
#ifndef DOMAIN_SOURCE_H
#define DOMAIN_SOURCE_H

#include "file/file.h"

enum { ZEROS = -1 };

struct source {
    int handle;        /* a host's, or ZEROS */
    uint64_t shift;    /* from an address to its offset in that file */
    struct file *file; /* held; NULL for zeros, and for the domain's image */
    struct pool *pool; /* held: the charge for shared zeros, which lasts while any page is mapped */

    /* Memory that a quota has been charged for once, and that counts towards each space's limit. */
    uint64_t paid, *paid_total;

    size_t references;
    struct source *copy; /* the child's, during a fork */
};

/* These give one reference, or NULL. The second charges `model.paid` bytes of new shared zeros. */
struct source *source_new(struct source model);
struct source *source_new_pool(struct source model, struct quota *quota);

/* These accept NULL. */
struct source *source_hold(struct source *source);
void source_put(struct source *source);

#endif
