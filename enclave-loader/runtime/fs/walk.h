/* From a program's path to one name in one directory of a mount. */
#ifndef FS_WALK_H
#define FS_WALK_H

#include "fs/mount.h"

/* A path, and the open directory that it starts from if it is relative: NULL for the root. */
struct path {
    const struct mounts *mounts;
    struct file *from;
    const char *text;
    const struct caller *caller;
};

/* What to do at the last name. With none of these, nothing is asked about it. */
enum {
    LOOK_UP = 1,              /* a trailing slash follows a link, and needs a directory */
    FOLLOW = 2 | LOOK_UP,     /* a link is followed in any case */
    REFUSE_SLASH = 4,         /* a trailing slash gives EISDIR, as with O_CREAT */
    ENTER = 8 | FOLLOW,       /* it must be a directory, in which the place is "." */
    OPEN_REGULAR = 32,        /* try the mount's `open_regular` first, with place->opening */
};

enum last { LAST_NAME, LAST_DOT, LAST_DOTS, LAST_ROOT };

/* Where a path leads. It is good only while the path's `from` is held. */
struct place {
    struct entry entry;
    enum last last; /* how the path ended. A LAST_NAME whose entry is "." is a point. */
    bool slash;     /* a slash followed the name */
    struct stat status;
    char path[PATH_MAX]; /* canonical; "" for the root */

    /* For OPEN_REGULAR, both set beforehand. If it leaves a file, that is the caller's. */
    const struct opening *opening;
    struct file *opened;

    /* The walk's own. */
    const struct mounts *mounts;
    const struct point *point; /* that of the directory, or NULL */
    size_t length;             /* of the directory's part of `path` */
    bool owns_node, removed, has_status;
    int status_error, links, steps;
};

/* The last name need not exist. On success the caller must release the place. */
int place_find(struct place *place, struct path path, int how);

/* Enters the granted directory at a canonical path, for no caller. Its node is a handle. */
int place_find_granted(struct place *place, const struct mounts *mounts, const char *path);
void place_release(struct place *place);

/* 0 or -EROFS. */
int place_writable(const struct place *place);

/* Fills in place->status, once. */
int place_stat(struct place *place);

#endif
