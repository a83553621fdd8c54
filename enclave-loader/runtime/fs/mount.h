/*
 * A mount is a table of operations on one name in one directory. Paths, "..", symbolic links,
 * trailing slashes and read-only mounts are dealt with above it, once, for all file systems.
 */
#ifndef FS_MOUNT_H
#define FS_MOUNT_H

#include "file/text.h"

#include <unistd.h>

struct watch_request;

/* The bits of a mode that a program may set: not set-user-ID or set-group-ID. */
enum { MODE_BITS = 01777 };

/* A name, never "..", in a directory. "." is the directory itself, or a mount that is one file. */
struct entry {
    const struct mount *mount;
    intptr_t directory; /* a node: whatever the file system knows a directory by */
    const char *name;
    const struct caller
        *caller; /* NULL for the `stat` of a mount that is one file, or of a grant */
};

struct opening {
    int flags; /* with O_CREAT, the name must not exist yet */
    unsigned mode;
    struct quota *quota;
    struct stat status; /* the entry's before the call, unless it is created; the file's after it */
    bool for_fifo;      /* the runtime will open a FIFO of its own for what this O_PATH finds */
    bool as_it_is;      /* set by an `open` whose file is whole already, flags and all */
};

/* The R_OK and W_OK that it takes. */
static inline int opening_needs(const struct opening *opening)
{
    int mode = opening->flags & O_ACCMODE;
    bool writes = mode != O_RDONLY || (opening->flags & O_TRUNC);
    return opening->flags & O_PATH ? 0 : (mode != O_WRONLY ? R_OK : 0) | (writes ? W_OK : 0);
}

/* None follows a symbolic link at the name. Failures are negative errnos. */
struct mount_ops {
    const char *type; /* for /proc/mounts, which leaves out a mount that has none */

    int (*stat)(struct entry entry, struct stat *status);

    /*
     * For a directory, it sets file->node to a node that lasts as long as the file. A FIFO is only
     * ever asked for with O_PATH.
     */
    int (*open)(struct entry entry, struct opening *opening, struct file **file);

    /* The rest may be NULL where they cannot come up. */
    int (*enter)(struct entry entry, intptr_t *node);
    void (*release)(const struct mount *mount, intptr_t node);
    long (*readlink)(struct entry entry, char *target, size_t size);
    int (*access)(struct entry entry, int mode); /* without it, the owner's bits of the mode */

    int (*watch)(struct entry entry, struct watch_request *request);

    /* For a link that leads to an open file, and not to its text: holds that. Else -EINVAL. */
    int (*jump)(struct entry entry, struct file **file);

    /*
     * A quicker `stat` and `open`, for reading what is likely a regular file. It leaves
     * opening->status alone. Any failure but -ENOENT only means "do not".
     */
    int (*open_regular)(struct entry entry, const struct opening *opening, struct file **file);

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
    int (*mknod)(struct entry entry, unsigned mode); /* a regular file, a FIFO or a socket */
    int (*symlink)(struct entry entry, const char *target);
    int (*remove)(struct entry entry, bool is_directory);
    int (*rename)(struct entry from, struct entry to, unsigned flags);
    int (*link)(struct entry from, struct entry to);
    int (*change)(struct entry entry, const struct change *change);

    int (*sync)(const struct mount *mount); /* writes back what it holds */
    void (*unmount)(struct mount *mount); /* releases what it holds, but does not free it */
};

/* What becomes of a mount when a grant is made above it. One at or below its path replaces it. */
enum standing {
    GRANTED,     /* nothing replaces it */
    OVER_GRANTS, /* it stays */
    UNDER_GRANTS /* it goes, unless the grant is read-only and has no such name */
};

/* Each file system embeds this as the first member of what it allocates. */
struct mount {
    const struct mount_ops *ops;
    intptr_t root;
    struct identity identity; /* of the root, or zeros if that differs from caller to caller */
    bool read_only, is_one_file;
    bool holds_programs; /* the host may start one from here, by its path among the mounts */
    enum standing standing;
    void *owner; /* the runtime, for one that is built in */

    struct point *point;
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

int mounts_init(struct mounts *mounts);
void mounts_free(struct mounts *mounts);

/* Paths here are canonical: "" or "/a/b". This finds or makes a point, or gives NULL. */
struct point *mounts_point(struct mounts *mounts, const char *path);

void mount_free(struct mount *mount);

/* Takes over the mount, on failure too. Gives -EEXIST if the path has a grant. */
int mounts_add(struct mounts *mounts, const char *path, struct mount *mount);

static inline int mount_sync(const struct mount *mount)
{
    return mount->ops->sync && !mount->read_only ? mount->ops->sync(mount) : 0;
}

struct point *point_child(const struct point *point, const char *name, size_t length);

/* ---- The file systems ------------------------------------------------------------------------ */

/* scaffold.c: the directories that only lead to mounts. Its nodes are points. */
extern const struct mount scaffold;
void point_stat(const struct point *point, struct stat *status);

/* reopened.c: where a `jump` leads. Its nodes are files. */
extern const struct mount reopened;

/* single.c. Each takes a pointer, that must last, to what its parameter's name says. */
struct device {
    unsigned major, minor;
    const struct file_ops *ops; /* for a file that needs no more than these, or else: */
    int (*open)(const struct caller *caller, struct opening *opening, struct file **file);
};
struct text_source {
    text_writer *write; /* its subject is the mount's owner */
};
int device_mount(struct mount **mount, const void *device);
int link_mount(struct mount **mount, const void *target);
int text_mount(struct mount **mount, const void *source);
int device_file_stat(struct file *file, struct stat *status);

/* devices.c */
extern const struct device null_device, zero_device, full_device, random_device, urandom_device;

/* granted_one.c: a regular file of the host. -EXDEV as below; -ENODEV for a special file. */
int granted_one_new(struct mount **mount, const char *host, bool read_only);

/* granted.c: a directory of the host. Gives -EXDEV for one that exposes the host. */
int granted_new(struct mount **mount, const char *host, bool read_only);

/* The host's path of a granted directory when it was granted, canonical; NULL for another mount. */
const char *granted_host_path(const struct mount *mount);

#endif
