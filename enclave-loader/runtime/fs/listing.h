/* An open directory whose entries the runtime makes up. */
#ifndef FS_LISTING_H
#define FS_LISTING_H

#include "fs/mount.h"

/* Positions 0 and 1 are "." and "..", which are listed for every directory. */
enum { FIRST_POSITION = 2 };

struct listed {
    int64_t position;
    uint64_t inode;
    unsigned mode;
    char name[NAME_MAX + 1];
};

/* A kind of directory embeds this as its first member, and has LISTING_OPS in its table. */
struct listing {
    struct file file;

    /* Fills in the first entry from entry->position on. Returns 1, 0 at the end, or an error. */
    int (*find)(struct listing *listing, struct listed *entry);
    uint64_t parent_inode; /* or 0 for its own */

    struct mutex mutex; /* guards the position */
    int64_t position;
};

/* Writes one record of getdents64 to a program's memory, and returns its size. */
int listing_put(const struct listed *found, char *to, size_t room);

long listing_list(struct file *file, void *entries, unsigned size);
long listing_seek(struct file *file, int64_t offset, int whence);
#define LISTING_OPS .list = listing_list, .seek = listing_seek

/* A `find` for the points under one, which take the first positions. If none, *end is past them. */
bool listing_find_point(const struct point *directory, struct listed *entry, int64_t *end);

#endif
