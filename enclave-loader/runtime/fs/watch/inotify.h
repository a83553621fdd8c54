/* What the files of this folder share. */
#ifndef FS_WATCH_INOTIFY_H
#define FS_WATCH_INOTIFY_H

#include "file/host_file.h"
#include "fs/watch/watch.h"

enum { MAX_EVENTS = 16384 };

/* Its own handle is an epoll, of the bell and of the host's inotify. */
struct inotify {
    struct host_file host_file;
    const struct mounts *mounts;
    _Atomic int last_id;

    /* Under inotify.c's mutex. */
    int bell; /* an eventfd that is readable while the queue holds anything */
    LIST_HEAD(own_watches, watch) watches;
    TAILQ_HEAD(queue, queued) queue;
    int watch_count, queued;
    long queued_bytes;
    bool overflowed;

    /* Under on_host.c's mutex, which is taken first. */
    int on_host; /* or -1 */
    LIST_HEAD(host_watches, host_watch) host_watches;
    LIST_ENTRY(inotify) with_host;
};

static inline struct quota *quota_of(const struct inotify *inotify)
{
    return inotify->host_file.file.quota;
}

/* inotify.c */
void inotify_post(struct inotify *inotify, int id, uint32_t event, uint32_t cookie,
                  const char *name);

/* on_host.c: the first moves the host's events into the queue. */
void host_watches_fetch(struct inotify *inotify);
int host_watch_remove(struct inotify *inotify, int id);
void host_watches_close(struct inotify *inotify);

#endif
