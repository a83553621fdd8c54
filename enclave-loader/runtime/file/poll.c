#include "file/poll.h"

#include "base/time.h"

#include <stdlib.h>

enum { ALWAYS_READY = POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM };

/* Fills in the entry for the host, or else the answer. */
static int prepare(struct pollfd *entry, struct pollfd *host_entry, struct file *file)
{
    *host_entry = (struct pollfd){-1, entry->events, 0};
    entry->revents = 0;
    if (!file)
        entry->revents = entry->fd < 0 ? 0 : POLLNVAL;
    else if (!file->ops->readiness)
        entry->revents = entry->events & ALWAYS_READY;
    else if ((host_entry->fd = file->ops->readiness(file)) < 0)
        return -ENOMEM;
    return 0;
}

/* Returns how many entries have an answer. */
static int collect(struct pollfd *set, struct pollfd *host_set, size_t count, bool only_asked)
{
    int found = 0;
    for (size_t i = 0; i < count; i++) {
        if (only_asked && host_set[i].revents && !(host_set[i].revents & set[i].events))
            host_set[i] = (struct pollfd){.fd = -1};
        found += (set[i].revents |= host_set[i].revents) != 0;
    }
    return found;
}

static int wait_on_host(struct pollfd *set, struct pollfd *host_set, size_t count, bool only_asked,
                        struct waiter *waiter, int64_t timeout)
{
    if (collect(set, host_set, count, only_asked))
        timeout = 0;
    for (int64_t deadline = timeout ? waiter_deadline(waiter, timeout) : 0;;) {
        int result = platform_poll(waiter->cpu, host_set, count, timeout ? time_left(deadline) : 0);
        if (result == -EINTR) /* what is ready comes before a signal */
            platform_poll(NULL, host_set, count, 0);
        int found = collect(set, host_set, count, only_asked);
        if (found || result <= 0)
            return found ? found : result;
    }
}

int poll_descriptors(struct descriptors *table, struct pollfd *set, size_t count, bool only_asked,
                     struct waiter *waiter, int64_t timeout)
{
    struct file **files = calloc(count + 1, sizeof *files + sizeof *set);
    if (!files)
        return -ENOMEM;
    struct pollfd *host_set = (struct pollfd *)(files + count);
    int result = 0;
    for (size_t i = 0; i < count && !result; i++)
        result = prepare(&set[i], &host_set[i], files[i] = descriptor_get(table, set[i].fd));
    if (!result)
        result = wait_on_host(set, host_set, count, only_asked, waiter, timeout);
    for (size_t i = 0; i < count; i++)
        if (files[i])
            file_put(files[i]);
    free(files);
    return result;
}
