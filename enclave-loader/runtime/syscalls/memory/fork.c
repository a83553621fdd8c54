/* fork, vfork, and the kinds of clone that make a process. */
#include "process/start/fork.h"
#include "syscalls/calls.h"

#include <sched.h>

static long fork_with(const struct call *call, struct fork fork)
{
    const struct domain *domain = call->thread->domain;
    if (domain->convention->split || (fork.flags & CLONE_VFORK))
        return process_fork(call->thread, &fork);
    if (!atomic_exchange(&call->process->runtime->said_no_fork, true))
        log_line(&call->process->log, OCCLUM_LOG_FAULTS, "fork needs policy 2, %s",
                 domain->window.mpx
                     ? "which the mpx profile lacks: rebuild with occlum-cc --profile=gs"
                     : "and this program has policy 1: rebuild it with occlum-cc --policy=2");
    return -ENOSYS;
}

long sys_fork(struct call *call)
{
    return fork_with(call, (struct fork){0});
}

long sys_vfork(struct call *call)
{
    return fork_with(call, (struct fork){.flags = CLONE_VM | CLONE_VFORK});
}

long clone_process(const struct call *call, uint64_t control_owner)
{
    const uint64_t optional = CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
    const uint64_t kind = call->a[0] & ~optional;
    if (kind != SIGCHLD && kind != (SIGCHLD | CLONE_VM | CLONE_VFORK))
        return -ENOSYS;
    return fork_with(call, (struct fork){.flags = call->a[0],
                                         .parent_tid = call->a[2],
                                         .child_tid = call->a[3],
                                         .stack = call->a[1],
                                         .control_owner = control_owner});
}
