/* The identity and the end of a process, and waiting for a child. */
#include "process/identity/group.h"
#include "syscalls/calls.h"

#include <sys/wait.h>

long sys_exit_group(struct call *call)
{
    process_end(call->process, W_EXITCODE((int)(call->a[0] & 0xff), 0));
    return 0;
}

/* Every child counts as one that signals SIGCHLD, and as a child of every thread. */
enum { WAIT_OPTIONS = WNOHANG | WSTOPPED | WCONTINUED | __WALL | __WNOTHREAD };

static int put_usage(const struct call *call, uint64_t address, const struct ended *end)
{
    struct rusage usage = {.ru_utime = to_timeval((int64_t)end->cpu_time)};
    return address ? PUT(address, usage) : 0;
}

long sys_wait4(struct call *call)
{
    struct ended end;
    if ((int)call->a[2] & ~WAIT_OPTIONS)
        return -EINVAL;
    int pid = process_wait(call->process, &call->thread->waiter, (int)call->a[0],
                           (int)call->a[2] | WEXITED, &end);
    if (pid > 0 &&
        ((call->a[1] && PUT(call->a[1], end.status)) || put_usage(call, call->a[3], &end)))
        return -EFAULT;
    return pid;
}

long sys_waitid(struct call *call)
{
    long type = (int)call->a[0], id = (int)call->a[1];
    int options = (int)call->a[3];
    if (!(options & (WEXITED | WSTOPPED | WCONTINUED)) ||
        (options & ~(WAIT_OPTIONS | WEXITED | WNOWAIT)) ||
        (type != P_ALL && type != P_PID && type != P_PGID) ||
        (type != P_ALL && id < (type == P_PID)))
        return -EINVAL;
    if (type == P_PGID && id == 1) /* no child is in that group, and -1 would mean any */
        return -ECHILD;
    struct ended end;
    long which = type == P_ALL ? -1 : type == P_PID ? id : -id;
    int pid = process_wait(call->process, &call->thread->waiter, which, options, &end);
    if (pid > 0 && put_usage(call, call->a[4], &end))
        return -EFAULT;
    return pid < 0 ? pid : call->a[2] ? PUT(call->a[2], end.info) : 0;
}

long sys_getpid(struct call *call)
{
    return call->process->pid;
}

long sys_getppid(struct call *call)
{
    return process_parent_id(call->process);
}

long sys_getpgid(struct call *call)
{
    return process_group(call->process, call->number == SYS_getpgrp ? 0 : (int)call->a[0]);
}

long sys_getsid(struct call *call)
{
    return process_session(call->process, (int)call->a[0]);
}

long sys_setsid(struct call *call)
{
    return process_new_session(call->process);
}

long sys_setpgid(struct call *call)
{
    int group = (int)call->a[1];
    return group < 0 ? -EINVAL : process_set_group(call->process, (int)call->a[0], group);
}
