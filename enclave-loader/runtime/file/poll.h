/* Waiting for files to be ready. The host waits, on each file's `readiness`. */
#ifndef FILE_POLL_H
#define FILE_POLL_H

#include "file/descriptor.h"

/* Timeouts are in nanoseconds, or NEVER. With `only_asked`, a hang-up alone ends no wait. */
int poll_descriptors(struct descriptors *table, struct pollfd *set, size_t count, bool only_asked,
                     struct waiter *waiter, int64_t timeout);

int epoll_new(struct file **file, struct quota *quota);

/* These give -EINVAL if `epoll` is some other kind. `fd` is the caller's number for `watched`. */
int epoll_change(struct file *epoll, int operation, struct file *watched, int fd,
                 struct epoll_event event, struct quota *quota);
int epoll_collect(struct file *epoll, void *events, int count, struct waiter *waiter,
                  int64_t timeout);

#endif
