/*
 * An address space: the part of a window that holds data, and what it costs. These functions change
 * only that part, never make it executable, and never give a page back to the host, which might
 * then map something of its own there: the loader's duty 5.
 *
 * Addresses are the host's, and they and the sizes are whole pages. Failures are negative errnos.
 */
#ifndef DOMAIN_SPACE_H
#define DOMAIN_SPACE_H

#include "base/quota.h"
#include "domain/space/extents.h"

enum locking { UNLOCKED, LOCKED, LOCKED_ON_FAULT };

struct space {
    struct mutex lock; /* callers hold it, but to read the constant extents.start and .end */
    struct extents extents;
    uint64_t limit;              /* on extents.charged and `paid`, with the partner's */
    const struct space *partner; /* NULL, or one that shares the limit and the lock */
    uint64_t heap_start, brk;
    enum locking future;   /* for new mappings */
    uint64_t future_limit; /* on the locked bytes, with those */
    uint64_t paid; /* the sum of its sources' */
    bool forks;    /* otherwise no other space can see its shared zeros, and private ones will do */

    /* What is taken from the quota. Between calls `bytes` equals extents.charged. */
    struct quota *quota;
    uint64_t bytes;
    size_t mappings, fixed_mappings; /* for the extents, and for the rest of the window */
};

/* What a mapping shows. */
struct backing {
    int file; /* a host's handle, or ZEROS */
    bool shared;
    uint64_t offset;
    struct file *owner; /* of the handle, which the mapping then holds; NULL for the image's */
    int kind;           /* KIND_IMAGE, KIND_NEVER_WRITTEN, KIND_UNCHARGED if the owner has paid */
};

enum position { AT_HINT, AT_EXACTLY, AT_EXACTLY_IF_FREE };

/* How many more bytes the limit allows. */
static inline uint64_t space_room(const struct space *space)
{
    const struct space *partner = space->partner;
    const uint64_t partners = partner ? partner->bytes + partner->paid : 0;
    return space->limit - space->bytes - space->paid - partners;
}

/* Gives all back to the quota, once no more will be mapped. It may be called again. */
void space_refund(struct space *space);

/* Records and charges free pages that the caller maps itself, as an image's data is. */
int space_record_source(struct space *space, uint64_t start, uint64_t size, int64_t use,
                        struct source *source);

static inline int space_record(struct space *space, uint64_t start, uint64_t size, int64_t use)
{
    return space_record_source(space, start, size, use, NULL);
}

/* These two return the address. */
int64_t space_map(struct space *space, uint64_t start, uint64_t size, enum position position,
                  int protection, struct backing backing);
int64_t space_remap(struct space *space, uint64_t start, uint64_t size, uint64_t new_size,
                    bool may_move);

int space_unmap(struct space *space, uint64_t start, uint64_t size);
int space_unmap_code(struct space *space, uint64_t start, uint64_t size); /* asks no questions */
int space_protect(struct space *space, uint64_t start, uint64_t size, int protection);
int space_discard(struct space *space, uint64_t start, uint64_t size, bool only_private_zeros);

/* For the mapped pages of a range that lies inside. */
int space_lock(struct space *space, uint64_t start, uint64_t size, enum locking how);

/* Moves the break, which may be at any byte, if it can. */
void space_set_brk(struct space *space, uint64_t wanted);

#endif
