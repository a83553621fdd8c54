/* poll, select and epoll, as the host's own calls on the host's descriptors. */
#include "syscalls/calls.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/time.h>

/* Polls the domain's descriptors in `set`. The timeout, if any, is updated. */
static long wait_for(const struct call *call, struct pollfd *set, size_t count,
                     struct timespec *timeout)
{
    struct file **files = calloc(count + 1, sizeof *files + sizeof *set);
    if (!files)
        return -ENOMEM;
    struct pollfd *host_set = (struct pollfd *)(files + count);
    long result = 0;
    for (size_t i = 0; i < count; i++) {
        files[i] = descriptor_get(call->process, set[i].fd);
        int fd = files[i] ? file_host(files[i]) : -EBADF;
        if (fd < 0 && fd != -EBADF)
            result = -ENOMEM;
        /* No host descriptor is as high as INT_MAX, so that gives POLLNVAL. */
        host_set[i] = (struct pollfd){set[i].fd < 0 ? -1 : fd < 0 ? INT_MAX : fd, set[i].events, 0};
    }
    if (!result)
        result = blocking(call, SYS_ppoll, (long)host_set, (long)count, (long)timeout, 0);
    for (size_t i = 0; i < count; i++) {
        set[i].revents = host_set[i].revents;
        if (files[i])
            file_put(files[i]);
    }
    free(files);
    return result;
}

static long poll_set(const struct call *call, struct timespec *timeout)
{
    size_t count = (unsigned)call->a[1], size = count * sizeof(struct pollfd);
    if (count > call->process->limits.descriptors)
        return -EINVAL;
    struct pollfd *set = malloc(size + 1);
    long result = set ? copy_in(call->process, set, call->a[0], size) : -ENOMEM;
    if (!result && (result = wait_for(call, set, count, timeout)) >= 0 &&
        copy_out(call->process, call->a[0], set, size))
        result = -EFAULT;
    free(set);
    return result;
}

long sys_poll(struct call *call)
{
    int milliseconds = (int)call->a[2];
    struct timespec timeout = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    return poll_set(call, milliseconds < 0 ? NULL : &timeout);
}

long sys_ppoll(struct call *call)
{
    struct timespec timeout;
    int error = call->a[2] ? GET(timeout, call->a[2]) : 0;
    if (error || (error = mask_during_call(call, call->a[3], call->a[4])))
        return error;
    return unmask_after_call(call, poll_set(call, call->a[2] ? &timeout : NULL));
}

static long select_sets(const struct call *call, struct timespec *timeout)
{
    static const short wanted[3] = {POLLIN, POLLOUT, POLLPRI};
    static const short ready[3] = {POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI};
    uint64_t bits[3][FD_SETSIZE / 64] = {{0}};
    struct pollfd set[FD_SETSIZE];
    int limit = (int)call->a[0] < FD_SETSIZE ? (int)call->a[0] : FD_SETSIZE;
    if (limit < 0)
        return -EINVAL;
    size_t size = (size_t)(limit + 63) / 64 * 8, count = 0;
    for (int kind = 0; kind < 3; kind++)
        if (call->a[1 + kind] && copy_in(call->process, bits[kind], call->a[1 + kind], size))
            return -EFAULT;
    for (int fd = 0; fd < limit; fd++) {
        set[count] = (struct pollfd){.fd = fd};
        for (int kind = 0; kind < 3; kind++)
            set[count].events |= bits[kind][fd / 64] >> fd % 64 & 1 ? wanted[kind] : 0;
        count += set[count].events != 0;
    }

    long result = wait_for(call, set, count, timeout), found = 0;
    if (result < 0)
        return result;
    for (size_t i = 0; i < count; i++) {
        if (set[i].revents & POLLNVAL)
            return -EBADF;
        for (int kind = 0; kind < 3; kind++) {
            if ((set[i].events & wanted[kind]) && (set[i].revents & ready[kind]))
                found++;
            else
                bits[kind][set[i].fd / 64] &= ~(UINT64_C(1) << set[i].fd % 64);
        }
    }
    for (int kind = 0; kind < 3; kind++)
        if (call->a[1 + kind] && copy_out(call->process, call->a[1 + kind], bits[kind], size))
            return -EFAULT;
    return found;
}

long sys_select(struct call *call)
{
    struct timeval given;
    if (!call->a[4])
        return select_sets(call, NULL);
    if (GET(given, call->a[4]))
        return -EFAULT;
    if (given.tv_usec < 0 || given.tv_usec > 999999)
        return -EINVAL;
    return select_sets(call, &(struct timespec){given.tv_sec, given.tv_usec * 1000});
}

long sys_pselect6(struct call *call)
{
    struct timespec timeout;
    uint64_t mask[2] = {0}; /* its address and size */
    if ((call->a[4] && GET(timeout, call->a[4])) || (call->a[5] && GET(mask, call->a[5])))
        return -EFAULT;
    int error = mask_during_call(call, mask[0], mask[1]);
    return error ? error : unmask_after_call(call, select_sets(call, call->a[4] ? &timeout : NULL));
}

long sys_epoll_create1(struct call *call)
{
    int flags = call->number == SYS_epoll_create1 ? (int)call->a[0] : 0;
    int made = epoll_create1(flags | EPOLL_CLOEXEC);
    if (made < 0)
        return -errno;
    return descriptor_add(call->process, file_new(call->process, FILE_STREAM, made), 0, flags);
}

long sys_epoll_ctl(struct call *call)
{
    struct epoll_event event = {0};
    int operation = (int)call->a[1];
    if (operation != EPOLL_CTL_DEL && GET(event, call->a[3]))
        return -EFAULT;
    event.events &= ~(uint32_t)EPOLLWAKEUP;
    struct file *watched = descriptor_get(call->process, (int)call->a[2]);
    if (!watched)
        return -EBADF;
    long result = file_host(watched);
    if (result >= 0)
        result = host(epoll_ctl(call->file->host, operation, (int)result, &event));
    file_put(watched);
    return result;
}

long sys_epoll_pwait(struct call *call)
{
    int count = (int)call->a[2];
    if (count <= 0)
        return -EINVAL;
    void *events = buffer(call->process, call->a[1], (size_t)count * sizeof(struct epoll_event));
    int error = !events                           ? -EFAULT
                : call->number == SYS_epoll_pwait ? mask_during_call(call, call->a[4], call->a[5])
                                                  : 0;
    if (error)
        return error;
    return unmask_after_call(call, blocking(call, SYS_epoll_wait, call->file->host, (long)events,
                                            count, (int)call->a[3]));
}
