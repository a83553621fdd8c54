/* poll, select and epoll. */
#include "syscalls/calls.h"

#include "file/poll.h"

#include <stdlib.h>
#include <sys/select.h>

static int64_t from_milliseconds(uint64_t argument)
{
    return (int)argument < 0 ? NEVER : (int)argument * (SECOND / 1000);
}

static long poll_set(const struct call *call, int64_t timeout)
{
    struct descriptors *table = &call->process->descriptors;
    size_t count = (unsigned)call->a[1], size = count * sizeof(struct pollfd);
    if (count > *table->limit)
        return -EINVAL;
    struct pollfd *set = malloc(size + 1);
    long result = set ? copy_in(call->process, set, call->a[0], size) : -ENOMEM;
    if (!result)
        result = poll_descriptors(table, set, count, false, &call->thread->waiter, timeout);
    if (result >= 0 && copy_out(call->process, call->a[0], set, size))
        result = -EFAULT;
    free(set);
    return result;
}

long sys_poll(struct call *call)
{
    return poll_set(call, from_milliseconds(call->a[2]));
}

long sys_ppoll(struct call *call)
{
    int64_t timeout = read_timeout(call, call->a[2]);
    long error = timeout < 0 ? timeout : mask_during_call(call, call->a[3], call->a[4]);
    return error ? error : unmask_after_call(call, poll_set(call, timeout));
}

static long select_sets(const struct call *call, int64_t timeout)
{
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
    for (int kind = 0; kind < 3 && limit % 64; kind++)
        bits[kind][limit / 64] &= (UINT64_C(1) << limit % 64) - 1;
    for (int fd = 0; fd < limit; fd++) {
        set[count] = (struct pollfd){.fd = fd};
        for (int kind = 0; kind < 3; kind++)
            set[count].events |= bits[kind][fd / 64] >> fd % 64 & 1 ? ready[kind] : 0;
        count += set[count].events != 0;
    }

    long found = 0, result = poll_descriptors(&call->process->descriptors, set, count, true,
                                              &call->thread->waiter, timeout);
    if (result < 0)
        return result;
    for (size_t i = 0; i < count; i++) {
        if (set[i].revents & POLLNVAL)
            return -EBADF;
        for (int kind = 0; kind < 3; kind++) {
            uint64_t *word = &bits[kind][set[i].fd / 64], bit = UINT64_C(1) << set[i].fd % 64;
            if ((*word & bit) && (set[i].revents & ready[kind]))
                found++;
            else
                *word &= ~bit;
        }
    }
    for (int kind = 0; kind < 3; kind++)
        if (call->a[1 + kind] && copy_out(call->process, call->a[1 + kind], bits[kind], size))
            return -EFAULT;
    return found;
}

/* After a wait of `timeout` that may have begun before a restart. */
static int64_t time_still_left(const struct call *call, int64_t timeout)
{
    return call->thread->waiter.deadline ? time_left(call->thread->waiter.deadline) : timeout;
}

/* As on Linux, a timeout that cannot be written back is no error. */
long sys_select(struct call *call)
{
    struct timeval time;
    if (!call->a[4])
        return select_sets(call, NEVER);
    if (GET(time, call->a[4]))
        return -EFAULT;
    int64_t timeout = from_timeval(time);
    if (timeout < 0)
        return -EINVAL;
    long result = select_sets(call, timeout);
    time = to_timeval(time_still_left(call, timeout));
    if (timeout)
        PUT(call->a[4], time);
    return result;
}

long sys_pselect6(struct call *call)
{
    uint64_t mask[2] = {0}; /* its address and size */
    if (call->a[5] && GET(mask, call->a[5]))
        return -EFAULT;
    int64_t timeout = read_timeout(call, call->a[4]);
    long error = timeout < 0 ? timeout : mask_during_call(call, mask[0], mask[1]);
    return error ? error : unmask_after_call(call, select_sets(call, timeout));
}

long sys_epoll_create1(struct call *call)
{
    struct file *file;
    int flags = call->number == SYS_epoll_create1 ? (int)call->a[0] : 0;
    if ((flags & ~EPOLL_CLOEXEC) || (call->number == SYS_epoll_create && (int)call->a[0] <= 0))
        return -EINVAL;
    int error = epoll_new(&file, call->process->quota);
    return error ? error : add_file(call, file, flags);
}

long sys_epoll_ctl(struct call *call)
{
    struct epoll_event event = {0};
    int operation = (int)call->a[1], fd = (int)call->a[2];
    if (operation != EPOLL_CTL_DEL && GET(event, call->a[3]))
        return -EFAULT;
    struct file *watched = descriptor_get(&call->process->descriptors, fd);
    if (!watched)
        return -EBADF;
    int error = epoll_change(call->file, operation, watched, fd, event, call->process->quota);
    file_put(watched);
    return error;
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
    return unmask_after_call(call, epoll_collect(call->file, events, count, &call->thread->waiter,
                                                 from_milliseconds(call->a[3])));
}
