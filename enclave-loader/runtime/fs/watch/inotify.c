/* An inotify descriptor, its queue, and the watches on files in the runtime. */
#include "fs/watch/inotify.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

enum { MAX_WATCHES = 8192, HEADER = sizeof(struct inotify_event), OVERHEAD = 48 };

struct watch {
    struct inotify *inotify;
    int id;
    uint32_t mask;
    struct identity identity;
    uint8_t key[KEY_ID];
    LIST_ENTRY(watch) of_file, of_inotify;
};

struct queued {
    TAILQ_ENTRY(queued) link;
    size_t size;
    char record[];
};

/* One for all, since a watch joins a file to a descriptor. Only a quota's lock follows it. */
static struct mutex mutex;

/* ---- The queue ------------------------------------------------------------------------------- */

static void ring_locked(const struct inotify *inotify)
{
    platform_file_write(NULL, inotify->bell, &(struct iovec){&(uint64_t){1}, 8}, 1, AT_POSITION);
}

static void post_locked(struct inotify *inotify, int id, uint32_t event, uint32_t cookie,
                        const char *name)
{
    const struct inotify_event header = {
        id, event, cookie, name[0] ? (uint32_t)(strlen(name) / HEADER + 1) * HEADER : 0};
    char record[2 * HEADER + NAME_MAX + 1] = {0};
    size_t size = HEADER + header.len;
    strcpy((char *)memcpy(record, &header, HEADER) + HEADER, name);
    struct queued *last = TAILQ_LAST(&inotify->queue, queue), *queued = NULL;
    if (inotify->overflowed || (last && last->size == size && !memcmp(last->record, record, size)))
        return;
    ring_locked(inotify);
    if (event == IN_Q_OVERFLOW || inotify->queued == MAX_EVENTS ||
        !(queued = malloc(sizeof *queued + size)) ||
        !quota_charge(quota_of(inotify), MEMORY, (long)size + OVERHEAD)) {
        inotify->overflowed = true;
        free(queued);
        return;
    }
    memcpy(queued->record, record, queued->size = size);
    TAILQ_INSERT_TAIL(&inotify->queue, queued, link);
    inotify->queued++;
    inotify->queued_bytes += (long)size;
}

void inotify_post(struct inotify *inotify, int id, uint32_t event, uint32_t cookie,
                  const char *name)
{
    mutex_lock(&mutex);
    post_locked(inotify, id, event, cookie, name);
    mutex_unlock(&mutex);
}

static void drop_first_locked(struct inotify *inotify)
{
    struct queued *first = TAILQ_FIRST(&inotify->queue);
    TAILQ_REMOVE(&inotify->queue, first, link);
    inotify->queued--;
    inotify->queued_bytes -= (long)first->size;
    quota_refund(quota_of(inotify), MEMORY, (long)first->size + OVERHEAD);
    free(first);
}

/* Gives -EAGAIN if there is nothing. That events were lost comes after all that were not. */
static long take_locked(struct inotify *inotify, struct iovec to)
{
    static const struct inotify_event overflow = {.wd = -1, .mask = IN_Q_OVERFLOW};
    size_t done = 0;
    while (inotify->queued || inotify->overflowed) {
        const struct queued *first = TAILQ_FIRST(&inotify->queue);
        size_t size = first ? first->size : HEADER;
        if (size > to.iov_len - done)
            return done ? (long)done : -EINVAL;
        if (!platform_copy((char *)to.iov_base + done, first ? first->record : (void *)&overflow,
                           size))
            return done ? (long)done : -EFAULT;
        done += size;
        if (first)
            drop_first_locked(inotify);
        else
            inotify->overflowed = false;
    }
    platform_file_read(NULL, inotify->bell, &(struct iovec){&(uint64_t){0}, 8}, 1, AT_POSITION);
    return done ? (long)done : -EAGAIN;
}

/* ---- Watches --------------------------------------------------------------------------------- */

static void remove_locked(struct watch *watch)
{
    struct inotify *inotify = watch->inotify;
    post_locked(inotify, watch->id, IN_IGNORED, 0, "");
    LIST_REMOVE(watch, of_file);
    LIST_REMOVE(watch, of_inotify);
    inotify->watch_count--;
    quota_refund(quota_of(inotify), MEMORY, sizeof *watch);
    free(watch);
}

static int add_locked(struct watches *watches, const struct watch_request *request)
{
    struct inotify *inotify = (struct inotify *)request->inotify;
    struct watch *watch;
    for (watch = LIST_FIRST(&inotify->watches); watch; watch = LIST_NEXT(watch, of_inotify)) {
        if (!identity_equal(watch->identity, identity_of(&request->status)))
            continue;
        if (request->mask & IN_MASK_CREATE)
            return -EEXIST;
        watch->mask = request->mask | (request->mask & IN_MASK_ADD ? watch->mask : 0);
        return watch->id;
    }
    if (inotify->watch_count == MAX_WATCHES || inotify->last_id >= INT_MAX - 1 ||
        !(watch = malloc(sizeof *watch)) ||
        !quota_charge(quota_of(inotify), MEMORY, sizeof *watch)) {
        free(watch);
        return -ENOSPC;
    }
    *watch = (struct watch){.inotify = inotify,
                            .id = ++inotify->last_id,
                            .mask = request->mask,
                            .identity = identity_of(&request->status)};
    memcpy(watch->key, request->key, KEY_ID);
    LIST_INSERT_HEAD(&watches->list, watch, of_file);
    LIST_INSERT_HEAD(&inotify->watches, watch, of_inotify);
    inotify->watch_count++;
    watches->was_watched = true;
    return watch->id;
}

int watches_add(struct watches *watches, struct watch_request *request)
{
    mutex_lock(&mutex);
    int id = add_locked(watches, request);
    mutex_unlock(&mutex);
    return id;
}

int watch_nothing(struct watch_request *request)
{
    static struct watches idle;
    return watches_add(&idle, request);
}

void watches_notify(struct watches *watches, uint32_t event, uint32_t cookie, const char *name,
                    const struct access_list *access)
{
    if (!watches->was_watched)
        return;
    mutex_lock(&mutex);
    for (struct watch *watch = LIST_FIRST(&watches->list), *next; watch; watch = next) {
        next = LIST_NEXT(watch, of_file);
        bool wanted = (watch->mask & event & IN_ALL_EVENTS) &&
                      (!access || access_list_has(access, watch->key));
        if (wanted)
            post_locked(watch->inotify, watch->id, event, cookie, name);
        if (event == IN_DELETE_SELF || (wanted && (watch->mask & IN_ONESHOT)))
            remove_locked(watch);
    }
    mutex_unlock(&mutex);
}

bool watches_idle(struct watches *watches)
{
    mutex_lock(&mutex);
    bool idle = LIST_EMPTY(&watches->list);
    mutex_unlock(&mutex);
    return idle;
}

void watches_end(struct watches *watches)
{
    watches_notify(watches, IN_DELETE_SELF, 0, "", NULL);
}

/* The host's cookies count up from 1. */
uint32_t watch_cookie(void)
{
    static _Atomic uint32_t last;
    return ++last | UINT32_C(1) << 31;
}

int inotify_remove(struct file *file, int id)
{
    struct inotify *inotify = (struct inotify *)file;
    if (!is_inotify(file))
        return -EINVAL;
    mutex_lock(&mutex);
    struct watch *watch = LIST_FIRST(&inotify->watches);
    while (watch && watch->id != id)
        watch = LIST_NEXT(watch, of_inotify);
    bool found = watch;
    if (found)
        remove_locked(watch);
    mutex_unlock(&mutex);
    return found ? 0 : host_watch_remove(inotify, id);
}

/* ---- The descriptor -------------------------------------------------------------------------- */

static long inotify_read(struct file *file, struct io *io)
{
    struct inotify *inotify = (struct inotify *)file;
    for (; io->count && !io->vectors->iov_len && io_size(io); io->count--)
        io->vectors++;
    while (io->count) {
        host_watches_fetch(inotify);
        mutex_lock(&mutex);
        long result = take_locked(inotify, *io->vectors);
        mutex_unlock(&mutex);
        if (result != -EAGAIN || (file->flags & O_NONBLOCK))
            return result;
        struct pollfd entry = {host_file_handle(file), POLLIN, 0};
        if ((result = platform_poll(io->waiter->cpu, &entry, 1, NEVER)) < 0)
            return result;
    }
    return 0;
}

static int inotify_query(struct file *file, unsigned request, void *answer)
{
    struct inotify *inotify = (struct inotify *)file;
    if (request != FIONREAD)
        return -ENOTTY;
    host_watches_fetch(inotify);
    mutex_lock(&mutex);
    *(int *)answer = (int)inotify->queued_bytes + (inotify->overflowed ? HEADER : 0);
    mutex_unlock(&mutex);
    return 0;
}

static void inotify_close(struct file *file)
{
    struct inotify *inotify = (struct inotify *)file;
    host_watches_close(inotify);
    mutex_lock(&mutex);
    inotify->overflowed = true; /* so that no more is queued */
    while (inotify->watch_count)
        remove_locked(LIST_FIRST(&inotify->watches));
    while (inotify->queued)
        drop_first_locked(inotify);
    mutex_unlock(&mutex);
    if (inotify->bell >= 0) {
        platform_file_close(inotify->bell);
        quota_refund(file->quota, HOST_FILES, 1);
    }
    host_file_close(file);
}

static const struct file_ops inotify_ops = {
    .kind = "anon_inode:inotify",
    .read = inotify_read,
    .stat = host_file_stat,
    .query = inotify_query,
    .readiness = host_file_handle,
    .close = inotify_close,
};

bool is_inotify(const struct file *file)
{
    return file->ops == &inotify_ops;
}

int inotify_new(struct file **file, const struct mounts *mounts, struct quota *quota, int flags)
{
    int error = host_file_new(file, &inotify_ops, sizeof(struct inotify), quota,
                              O_RDONLY | (flags & O_NONBLOCK), platform_epoll_new());
    if (error)
        return error;
    struct inotify *inotify = (struct inotify *)*file;
    inotify->mounts = mounts;
    inotify->on_host = -1;
    TAILQ_INIT(&inotify->queue);
    bool paid = quota_charge(quota, HOST_FILES, 1);
    if ((inotify->bell = paid ? platform_eventfd(0, EFD_NONBLOCK) : -ENFILE) < 0 && paid)
        quota_refund(quota, HOST_FILES, 1);
    error = inotify->bell < 0
                ? inotify->bell
                : platform_epoll_change(host_file_handle(*file), EPOLL_CTL_ADD, inotify->bell,
                                        &(struct epoll_event){.events = EPOLLIN});
    if (error)
        file_put(*file);
    return error;
}
