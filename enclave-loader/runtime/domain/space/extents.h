/* What each page of a range is used for. This is only a record: nothing here maps anything. */
#ifndef DOMAIN_EXTENTS_H
#define DOMAIN_EXTENTS_H

#include "domain/page.h"
#include "domain/space/source.h"

#include <stdbool.h>

/* A kind is PROT_READ and PROT_WRITE with these. */
enum {
    KIND_FILE = 0x08,
    KIND_SHARED = 0x10,
    KIND_UNCHARGED = 0x20, /* the first thread's stack, or what its source has paid for */
    KIND_APART = 0x40,     /* the host may join nothing to it, as after platform_move */
    KIND_IMAGE = 0x80,     /* the program's data: a file to the host, but not to the program */
    KIND_POOL = 0x100,     /* zeros that forks share */
    KIND_LOCKED = 0x200,
    KIND_NEVER_WRITTEN = 0x400, /* although the handle allows it */
    SERIAL_SHIFT = 11,
    KIND = (1 << SERIAL_SHIFT) - 1,
};

/* A use is one of these, or a kind with a serial number above it. */
enum {
    USE_FREE = -1,
    USE_GUARD = -2, /* not mapped, and not handed out either */
    USE_CODE = -3,  /* to -5: a module's code with its guards, which no memory call changes */
    USE_VAULT = -9, /* and all below it: likewise, but charged, and only vault.c changes it */
};

static inline bool use_is_code(int64_t use)
{
    return use <= USE_CODE && use > USE_VAULT;
}

static inline bool use_is_charged(int64_t use)
{
    return use >= 0 ? !(use & KIND_UNCHARGED) : use <= USE_VAULT;
}

/* A run of pages that ends where the next starts. Neighbours differ in `use`. */
struct extent {
    uint64_t start;
    int64_t use;
    struct source *source; /* held, or NULL. The use settles which. */
};

struct extents {
    uint64_t start, end;
    uint64_t charged; /* the bytes whose use counts against the memory limits */
    struct extent *list;
    size_t count, capacity;
    int64_t last_serial;
    bool hid_pages; /* some that may have been touched were given PROT_NONE */
};

/* Raises the capacity. The first call also makes the whole range free. */
bool extents_grow(struct extents *extents, size_t capacity);

/* Needs room for two more extents. */
void extents_set(struct extents *extents, uint64_t start, uint64_t end, int64_t use,
                 struct source *source);

/* Lets go of the sources, once the extents will no longer be used. */
void extents_drop_sources(struct extents *extents);

/* The index of the last extent that starts at or before the address. */
size_t extent_at(const struct extents *extents, uint64_t address);
uint64_t extent_end(const struct extents *extents, size_t index);

uint64_t extents_charged(const struct extents *extents, uint64_t start, uint64_t end);
uint64_t extents_locked(const struct extents *extents, uint64_t start, uint64_t end);
uint64_t extents_in_vault(const struct extents *extents, uint64_t start, uint64_t end);
uint64_t extents_pinned(const struct extents *extents, uint64_t start, uint64_t end); /* or code */

/* These are false for a range that is not wholly inside. */
bool extents_free(const struct extents *extents, uint64_t start, uint64_t size);
bool extents_mapped(const struct extents *extents, uint64_t start, uint64_t size);

/* Searches from the top down, away from brk. Returns 0 if there is no room. */
uint64_t extents_find_free(const struct extents *extents, uint64_t size);

/* One of all the free ranges of this size that start at `lowest` or above, or 0. */
uint64_t extents_pick_free(const struct extents *extents, uint64_t lowest, uint64_t size,
                           uint64_t random);

/* A use that no other extent has, and one for zeros that are mapped afresh at this range. */
int64_t extents_new_use(struct extents *extents, int kind);
int64_t extents_fresh_use(struct extents *extents, uint64_t start, uint64_t end, int kind);

/* One for code that neither neighbour has. It so stays one extent, which needs no room to unmap. */
int64_t extents_code_use(const struct extents *extents, uint64_t start, uint64_t end);

static inline bool extents_cover(const struct extents *extents, uint64_t start, uint64_t size)
{
    return start >= extents->start && start <= extents->end && size <= extents->end - start;
}

#endif
