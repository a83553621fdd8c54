/*
 * A mount is a table of operations on one name in one directory. Paths, "..", symbolic links,
 * trailing slashes and read-only mounts are dealt with above it, once, for all file systems.
 */
#ifndef FS_MOUNT_H
#define FS_MOUNT_H

#include "file/file.h"

/* The bits of a mode that a program may set: not set-user-ID or set-group-ID. */
enum { MODE_BITS = 01777 };

/* A name, never "..", in a directory. "." is the directory itself, or a mount that is one file. */
struct entry {
    const struct mount *mount;
    intptr_t directory; /* a node: whatever the file system knows a directory by */
    const char *name;
};

struct opening {
    int flags; /* with O_CREAT, the name must not exist yet */
    unsigned mode;
    struct quota *quota;
    struct stat status; /* the entry's before the call, unless it is created; the file's after it */
};

/* None follows a symbolic link at the name. Failures are negative errnos. */
struct mount_ops {
    int (*stat)(struct entry entry, struct stat *status);

    /* For a directory, it sets file->node to a node that lasts as long as the file. */
    int (*open)(struct entry entry, struct opening *opening, struct file **file);

    /* The rest may be NULL where they cannot come up. */
    int (*enter)(struct entry entry, intptr_t *node);
    void (*release)(const struct mount *mount, intptr_t node);
    long (*readlink)(struct entry entry, char *target, size_t size);
    int (*access)(struct entry entry, int mode); /* without it, the owner's bits of the mode */

    /* A quicker `enter`, for several names at once. Any failure but -ENOENT only means "do not". */
    int (*leap)(struct entry entry, intptr_t *node);

    /*
     * Where directories can be renamed: a node's parent, and its path from the root of `mount`
     * ("" or "/a/b"; -ENOENT if it is not there, and -ESTALE if it was removed from there). The
     * node may be from another mount with these operations. Both are hints, which fs/walk.c checks.
     */
    int (*parent)(const struct mount *mount, intptr_t node, intptr_t *parent);
    int (*locate)(const struct mount *mount, intptr_t node, char path[PATH_MAX]);

    /*
     * Unless it is read-only. `to` may be in another mount with these operations. All but `rename`
     * give -EEXIST for a new name that is taken.
     */
    int (*mkdir)(struct entry entry, unsigned mode);
    int (*symlink)(struct entry entry, const char *target);
    int (*remove)(struct entry entry, bool is_directory);
    int (*rename)(struct entry from, struct entry to);
    int (*link)(struct entry from, struct entry to);
    int (*chmod)(struct entry entry, unsigned mode);
    int (*set_times)(struct entry entry, const struct timespec times[2]);

    void (*unmount)(struct mount *mount); /* releases what it holds, but does not free it */
};

/* Each file system embeds this as the first member of what it allocates. */
struct mount {
    const struct mount_ops *ops;
    intptr_t root;
    struct identity identity; /* of the root */
    bool read_only, is_one_file;

    const struct point *point;
    struct mount *next;
};

/* A path at which something is mounted, or one on the way to it. No program can move these. */
struct point {
    struct point *parent, *children, *sibling;
    struct mount *mount;
    struct identity identity; /* of the directory that is made up here if there is none */
    const char *name;         /* the end of `path` */
    char path[];              /* "" for the root */
};

/* All that programs can see. It is fixed once one runs. */
struct mounts {
    struct point *root;
    struct mount *list;
};

/* Starts with the devices. On failure too it must be freed. */
int mounts_init(struct mounts *mounts);
void mounts_free(struct mounts *mounts);

/* Paths here are canonical: "" or "/a/b". This finds or makes a point, or gives NULL. */
struct point *mounts_point(struct mounts *mounts, const char *path);

/* Takes over the mount, on failure too. Gives -EEXIST if the path has one. */
int mounts_add(struct mounts *mounts, const char *path, struct mount *mount);

struct point *point_child(const struct point *point, const char *name, size_t length);

/* ---- The file systems ------------------------------------------------------------------------ */

/* scaffold.c: the directories that only lead to mounts. Its nodes are points. */
extern const struct mount scaffold;

/* devices.c */
int devices_mount(struct mounts *mounts);

/* granted.c: a directory of the host. Gives -EXDEV for one that exposes the host. */
int granted_new(struct mount **mount, const char *host, bool read_only);

/* The host's path of a granted directory when it was granted, canonical; NULL for another mount. */
const char *granted_host_path(const struct mount *mount);

#endif
