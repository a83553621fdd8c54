/*
 * Watches that the host keeps. A directory's watch follows it wherever it is moved, so its events
 * are passed on only if it is found at its path after they were fetched. If not, the watch ends.
 * That path is a hint, which follows the renames that programs make.
 */
#include "fs/walk.h"
#include "fs/watch/inotify.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 8 << 10, ENDINGS = IN_DELETE_SELF | IN_MOVE_SELF | IN_IGNORED | IN_UNMOUNT };

struct host_watch {
    LIST_ENTRY(host_watch) link;
    int id, host_id;
    struct identity identity;
    bool is_lost, only_once;
    uint64_t seen_in; /* the batch after which it was last found */
    char *path;       /* a directory's */
};

static struct mutex mutex;
static LIST_HEAD(instances, inotify) instances;
static _Atomic int instance_count;
static uint64_t batch;

static struct host_watch *find_locked(const struct inotify *inotify, int id, bool of_host)
{
    struct host_watch *watch = LIST_FIRST(&inotify->host_watches);
    while (watch && (of_host ? watch->host_id : watch->id) != id)
        watch = LIST_NEXT(watch, link);
    return watch;
}

static void free_locked(const struct inotify *inotify, struct host_watch *watch)
{
    LIST_REMOVE(watch, link);
    quota_refund(quota_of(inotify), WATCHES, 1);
    free(watch->path);
    free(watch);
}

/* Numbers alone do not tell, since a new directory may get those of one that was removed. */
static bool is_in_view_locked(const struct inotify *inotify, const struct host_watch *watch)
{
    struct place place;
    if (place_find_granted(&place, inotify->mounts, watch->path))
        return false;
    int id = !place_stat(&place) && identity_equal(identity_of(&place.status), watch->identity)
                 ? platform_watch_add(inotify->on_host, (int)place.entry.directory,
                                      IN_MASK_ADD | IN_UNMOUNT)
                 : -1;
    place_release(&place);
    if (id >= 0 && !find_locked(inotify, id, true))
        platform_watch_remove(inotify->on_host, id);
    return id == watch->host_id;
}

static void pass_on_locked(struct inotify *inotify, const struct inotify_event *event)
{
    struct host_watch *watch = find_locked(inotify, event->wd, true);
    if (event->mask & IN_Q_OVERFLOW)
        inotify_post(inotify, -1, IN_Q_OVERFLOW, 0, "");
    if (!watch)
        return;
    bool ends = event->mask & ENDINGS;
    if (!ends && watch->path && !watch->is_lost && watch->seen_in != batch) {
        watch->seen_in = batch;
        if ((watch->is_lost = !is_in_view_locked(inotify, watch)))
            platform_watch_remove(inotify->on_host, watch->host_id);
    }
    if (!watch->is_lost || (ends && !watch->only_once) || (event->mask & IN_IGNORED))
        inotify_post(inotify, watch->id, event->mask, event->cookie, event->len ? event->name : "");
    if (watch->only_once && !watch->is_lost) { /* the host's own would end before it was found */
        watch->is_lost = true;
        platform_watch_remove(inotify->on_host, watch->host_id);
    }
    if (event->mask & IN_IGNORED)
        free_locked(inotify, watch);
}

static void fetch_locked(struct inotify *inotify)
{
    alignas(struct inotify_event) char bytes[BATCH];
    for (int count = 0; inotify->on_host >= 0 && count <= MAX_EVENTS;) {
        long size = platform_file_read(NULL, inotify->on_host, &(struct iovec){bytes, BATCH}, 1,
                                       AT_POSITION);
        if (size <= 0)
            return;
        batch++;
        for (const char *at = bytes; at < bytes + size; count++) {
            const struct inotify_event *event = (const struct inotify_event *)at;
            pass_on_locked(inotify, event);
            at += sizeof *event + event->len;
        }
    }
}

void host_watches_fetch(struct inotify *inotify)
{
    mutex_lock(&mutex);
    fetch_locked(inotify);
    mutex_unlock(&mutex);
}

static void refund_instance(struct quota *quota)
{
    quota_refund(quota, WATCHERS, 1);
    quota_refund(quota, HOST_FILES, 1);
}

static int start_locked(struct inotify *inotify)
{
    struct file *file = &inotify->host_file.file;
    if (!quota_charge(file->quota, WATCHERS, 1))
        return -ENOSPC;
    if (!quota_charge(file->quota, HOST_FILES, 1)) {
        quota_refund(file->quota, WATCHERS, 1);
        return -ENOSPC;
    }
    int handle = platform_watcher_new();
    if (handle < 0 || platform_epoll_change(host_file_handle(file), EPOLL_CTL_ADD, handle,
                                            &(struct epoll_event){.events = EPOLLIN})) {
        if (handle >= 0)
            platform_file_close(handle);
        refund_instance(file->quota);
        return -ENOSPC;
    }
    inotify->on_host = handle;
    LIST_INSERT_HEAD(&instances, inotify, with_host);
    instance_count++;
    return 0;
}

static struct host_watch *new_locked(struct inotify *inotify, int host_id, struct identity identity)
{
    struct host_watch *watch = inotify->last_id < INT_MAX - 1 ? malloc(sizeof *watch) : NULL;
    if (!watch || !quota_charge(quota_of(inotify), WATCHES, 1)) {
        free(watch);
        return NULL;
    }
    *watch =
        (struct host_watch){.id = ++inotify->last_id, .host_id = host_id, .identity = identity};
    LIST_INSERT_HEAD(&inotify->host_watches, watch, link);
    return watch;
}

static int add_locked(struct inotify *inotify, int handle, const struct watch_request *request)
{
    int host_id = inotify->on_host < 0 ? start_locked(inotify) : 0;
    uint32_t mask = (request->mask & ~IN_ONESHOT) | IN_UNMOUNT; /* which is never 0 */
    if (host_id || (host_id = platform_watch_add(inotify->on_host, handle, mask)) < 0)
        return host_id;
    bool is_directory = S_ISDIR(request->status.st_mode);
    char *path = is_directory ? strdup(request->path) : NULL;
    struct host_watch *watch = find_locked(inotify, host_id, true);
    if (!watch && is_directory == (path != NULL))
        watch = new_locked(inotify, host_id, identity_of(&request->status));
    if (!watch) {
        platform_watch_remove(inotify->on_host, host_id);
        free(path);
        return -ENOSPC;
    }
    if (path) {
        free(watch->path);
        watch->path = path;
    }
    watch->only_once = (request->mask & IN_ONESHOT) || (watch->only_once && (mask & IN_MASK_ADD));
    return watch->id;
}

int watch_on_host(int handle, struct watch_request *request)
{
    struct inotify *inotify = (struct inotify *)request->inotify;
    mutex_lock(&mutex);
    fetch_locked(inotify); /* a new path must not vouch for old events */
    int id = add_locked(inotify, handle, request);
    mutex_unlock(&mutex);
    return id;
}

int host_watch_remove(struct inotify *inotify, int id)
{
    mutex_lock(&mutex);
    fetch_locked(inotify); /* while it can still be found */
    const struct host_watch *watch = find_locked(inotify, id, false);
    int error = watch ? platform_watch_remove(inotify->on_host, watch->host_id) : -EINVAL;
    fetch_locked(inotify);
    mutex_unlock(&mutex);
    return error;
}

void host_watches_close(struct inotify *inotify)
{
    if (inotify->on_host < 0)
        return;
    mutex_lock(&mutex);
    while (!LIST_EMPTY(&inotify->host_watches))
        free_locked(inotify, LIST_FIRST(&inotify->host_watches));
    LIST_REMOVE(inotify, with_host);
    instance_count--;
    mutex_unlock(&mutex);
    platform_file_close(inotify->on_host);
    refund_instance(quota_of(inotify));
}

/* ---- Following what programs do -------------------------------------------------------------- */

/* What a directory that is about to be removed has to tell is fetched while it is in view. */
bool watches_before_move(const struct mounts *mounts, bool removes)
{
    struct inotify *inotify;
    if (!instance_count)
        return false;
    mutex_lock(&mutex);
    for (inotify = LIST_FIRST(&instances); inotify; inotify = LIST_NEXT(inotify, with_host))
        if (removes && inotify->mounts == mounts)
            fetch_locked(inotify);
    return true;
}

static bool follow(struct host_watch *watch, const char *from, const char *to)
{
    char path[PATH_MAX], *copy;
    size_t length = strlen(from);
    if (strncmp(watch->path, from, length) || (watch->path[length] && watch->path[length] != '/'))
        return false;
    if (snprintf(path, sizeof path, "%s%s", to, watch->path + length) < PATH_MAX &&
        (copy = strdup(path))) {
        free(watch->path);
        watch->path = copy;
    }
    return true;
}

void watches_after_move(bool before, const struct mounts *mounts, const char *from, const char *to,
                        bool exchanged)
{
    struct inotify *inotify;
    struct host_watch *watch;
    if (!before)
        return;
    for (inotify = LIST_FIRST(&instances); inotify; inotify = LIST_NEXT(inotify, with_host))
        for (watch = LIST_FIRST(&inotify->host_watches); watch; watch = LIST_NEXT(watch, link))
            if (to && inotify->mounts == mounts && watch->path && !follow(watch, from, to) &&
                exchanged)
                follow(watch, to, from);
    mutex_unlock(&mutex);
}
