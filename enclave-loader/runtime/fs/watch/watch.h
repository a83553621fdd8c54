/* inotify. A file system either reports its own events, or has the host watch for it. */
#ifndef FS_WATCH_WATCH_H
#define FS_WATCH_WATCH_H

#include "fs/mount.h"

#include <sys/inotify.h>
#include <sys/queue.h>

int inotify_new(struct file **file, const struct mounts *mounts, struct quota *quota, int flags);
bool is_inotify(const struct file *file);
int inotify_remove(struct file *file, int id);

/* What inotify_add_watch asks. The functions that take one return the watch's ID. */
struct watch_request {
    struct file *inotify;
    uint32_t mask;
    const uint8_t *key; /* the caller's */
    const char *path;   /* canonical */
    struct stat status;
};

/* For a file that never changes. */
int watch_nothing(struct watch_request *request);

/* ---- Files in the runtime -------------------------------------------------------------------- */

/* The watches of one file. All zeros is none. */
struct watches {
    LIST_HEAD(file_watches, watch) list;
    _Atomic bool was_watched;
};

int watches_add(struct watches *watches, struct watch_request *request);

/* `name` is "" for the file itself. With `access`, only those on that list are told. */
void watches_notify(struct watches *watches, uint32_t event, uint32_t cookie, const char *name,
                    const struct access_list *access);
uint32_t watch_cookie(void);

bool watches_idle(struct watches *watches); /* whether there is none now */

/* The file is gone. */
void watches_end(struct watches *watches);

/* ---- Files of the host ----------------------------------------------------------------------- */

int watch_on_host(int handle, struct watch_request *request);

/*
 * These go around what moves or removes a name, with canonical paths. `to` is NULL if it failed or
 * was a removal. Between them, no events are fetched from the host.
 */
bool watches_before_move(const struct mounts *mounts, bool removes);
void watches_after_move(bool before, const struct mounts *mounts, const char *from, const char *to,
                        bool exchanged);

#endif
