/* A process's place among the mounts: its current directory and its umask. */
#ifndef FS_VIEW_H
#define FS_VIEW_H

#include "file/descriptor.h"
#include "fs/fs.h"

struct view {
    const struct mounts *mounts;
    struct caller caller; /* process_new fills in who it is, and the functions here the rest */
    _Atomic unsigned umask;
    struct mutex mutex;
    struct file *directory; /* under the mutex; NULL for the root */
};

/*
 * For a process that the host starts. It starts at `directory` if it can, and else at the root. It
 * gets a new store for files in memory, of at most `memory` bytes. Close it on failure too.
 */
int view_init(struct view *view, const struct mounts *mounts, const char *directory,
              uint64_t memory, struct quota *quota);
void view_inherit(struct view *child, struct view *parent);
void view_close(struct view *view);

/* Held, or NULL for the root. */
struct file *view_directory(struct view *view);

/* A path as an *at call gives it, from a descriptor or AT_FDCWD. On success it must be put. */
int path_get(struct path *path, struct view *view, struct descriptors *table, int from,
             const char *text);
void path_put(struct path path);

/* As openat, and as chdir would be with a descriptor. */
int view_open(struct file **file, struct view *view, struct descriptors *table, int from,
              const char *text, int flags, unsigned mode, struct quota *quota);
int view_change_directory(struct view *view, struct descriptors *table, int from, const char *text,
                          struct quota *quota);

#endif
