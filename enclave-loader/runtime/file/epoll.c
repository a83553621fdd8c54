/*
 * An epoll is the host's. Linux knows an entry by its open file and its descriptor together, so
 * each descriptor by which a file is watched needs a host handle of its own. The first uses the
 * file's, and the others aliases. All close with the file, which is when Linux drops its entries.
 */
#include "file/poll.h"

#include "base/time.h"
#include "file/host_file.h"

#include <stdlib.h>

static const struct file_ops epoll_ops = {HOST_FILE_OPS, .kind = "anon_inode:[eventpoll]",
                                          .readiness = host_file_handle};

int epoll_new(struct file **file, struct quota *quota)
{
    return host_file_new(file, &epoll_ops, sizeof(struct host_file), quota, O_RDWR,
                         platform_epoll_new());
}

static int new_alias_locked(struct file *file, int handle, int fd, struct quota *quota)
{
    if (!quota_charge(quota, HOST_FILES, 1))
        return -ENOSPC;
    struct alias *alias = malloc(sizeof *alias);
    if (!alias || (handle = platform_file_duplicate(handle)) < 0) {
        quota_refund(quota, HOST_FILES, 1);
        free(alias);
        return -ENOMEM;
    }
    *alias = (struct alias){file->aliases, fd, handle, quota_hold(quota)};
    file->aliases = alias;
    return handle;
}

static int handle_for(struct file *file, int fd, struct quota *quota)
{
    int handle = file->ops->readiness ? file->ops->readiness(file) : -EPERM;
    if (handle < 0)
        return handle;
    mutex_lock(&file->mutex);
    if (!file->watched_as)
        file->watched_as = fd + 1;
    if (file->watched_as != fd + 1) {
        const struct alias *alias = file->aliases;
        while (alias && alias->fd != fd)
            alias = alias->next;
        handle = alias ? alias->handle : new_alias_locked(file, handle, fd, quota);
    }
    mutex_unlock(&file->mutex);
    return handle;
}

int epoll_change(struct file *epoll, int operation, struct file *watched, int fd,
                 struct epoll_event event, struct quota *quota)
{
    int handle = handle_for(watched, fd, quota);
    if (handle < 0 || epoll->ops != &epoll_ops)
        return handle < 0 ? handle : -EINVAL;
    event.events &= ~(uint32_t)EPOLLWAKEUP; /* which would keep the host awake */
    return platform_epoll_change(host_file_handle(epoll), operation, handle, &event);
}

int epoll_collect(struct file *epoll, void *events, int count, struct waiter *waiter,
                  int64_t timeout)
{
    if (epoll->ops != &epoll_ops)
        return -EINVAL;
    int handle = host_file_handle(epoll);
    if (!timeout)
        return platform_epoll_wait(NULL, handle, events, count, 0);
    int result = platform_epoll_wait(waiter->cpu, handle, events, count,
                                     time_left(waiter_deadline(waiter, timeout)));
    if (result != -EINTR)
        return result;
    result = platform_epoll_wait(NULL, handle, events, count, 0); /* events come before a signal */
    return result ? result : -EINTR;
}
