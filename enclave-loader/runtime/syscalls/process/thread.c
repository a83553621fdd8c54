/* Threads and futexes. */
#include "process/robust.h"
#include "syscalls/calls.h"

#include <asm/prctl.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/wait.h>

long sys_arch_prctl(struct call *call)
{
    struct thread *thread = call->thread;
    uint64_t base = to_guest(thread->domain, thread->fs_base);
    switch ((int)call->a[0]) {
    case ARCH_GET_FS:
        return PUT(call->a[1], base);
    case ARCH_SET_FS:
        return thread_set_fs(thread, to_host(thread->domain, call->a[1]));
    default:
        return -EINVAL;
    }
}

/*
 * clone(flags, stack, parent's tid, child's tid, tls), and under policy 2 the owner of the control
 * stack, or 0 for `stack`. The child starts where the gate returns.
 */
long sys_clone(struct call *call)
{
    const uint64_t needed = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
    const uint64_t optional = CLONE_SYSVSEM | CLONE_DETACHED | CLONE_PARENT_SETTID |
                              CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
    const struct domain *domain = call->thread->domain;
    uint64_t flags = call->a[0];
    uint64_t owner = domain->convention->split && call->a[5] ? call->a[5] : call->a[1];
    if ((flags & needed) != needed)
        return clone_process(call, owner);
    if ((flags & ~(needed | optional)) != CLONE_SETTLS)
        return -EINVAL;
    return thread_clone(call->thread, &(struct clone){.stack = to_host(domain, call->a[1]),
                                                      .fs_base = to_host(domain, call->a[4]),
                                                      .control_owner = to_host(domain, owner),
                                                      .flags = flags,
                                                      .parent_tid = call->a[2],
                                                      .child_tid = call->a[3]});
}

long sys_exit(struct call *call)
{
    thread_exit(call->thread, W_EXITCODE((int)(call->a[0] & 0xff), 0));
    return 0;
}

long sys_gettid(struct call *call)
{
    return call->thread->tid;
}

long sys_set_tid_address(struct call *call)
{
    call->thread->clear_tid = call->a[0];
    return call->thread->tid;
}

long sys_set_robust_list(struct call *call)
{
    if (call->a[1] != sizeof(struct robust_head))
        return -EINVAL;
    call->thread->robust_list = call->a[0];
    return 0;
}

long sys_get_robust_list(struct call *call)
{
    const size_t size = sizeof(struct robust_head);
    if ((int)call->a[0] && (int)call->a[0] != call->thread->tid)
        return -EPERM;
    return PUT(call->a[2], size) ? -EFAULT : PUT(call->a[1], call->thread->robust_list);
}

long sys_sched_yield(struct call *call)
{
    (void)call;
    platform_yield();
    return 0;
}

/* FUTEX_WAIT takes a duration, and FUTEX_WAIT_BITSET a time. */
static long futex_wait(const struct call *call, struct futex futex, uint32_t bits, int clock,
                       bool absolute)
{
    struct waiter *waiter = &call->thread->waiter;
    int64_t time = read_timeout(call, call->a[3]);
    if (time < 0)
        return time;
    int64_t deadline = waiter_deadline(waiter, time); /* either way, a handler then gives EINTR */
    return platform_futex_wait(waiter->cpu, futex, (uint32_t)call->a[2], bits, clock,
                               absolute ? time : deadline);
}

/* The host's futexes serve, since no two domains have an address in common. */
long sys_futex(struct call *call)
{
    int operation = (int)call->a[1], command = operation & FUTEX_CMD_MASK;
    int clock = operation & FUTEX_CLOCK_REALTIME ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    uint32_t last = (uint32_t)call->a[5];
    struct futex futex = {buffer(call->process, call->a[0], sizeof last),
                          !(operation & FUTEX_PRIVATE_FLAG)};
    void *second = buffer(call->process, call->a[4], sizeof last);
    if (!futex.word)
        return -EFAULT;
    if (clock == CLOCK_REALTIME && command != FUTEX_WAIT_BITSET)
        return -ENOSYS;
    switch (command) {
    case FUTEX_WAIT:
        return futex_wait(call, futex, FUTEX_ANY, clock, false);
    case FUTEX_WAIT_BITSET:
        return futex_wait(call, futex, last, clock, true);
    case FUTEX_WAKE:
        return platform_futex_wake(futex, (int)call->a[2], FUTEX_ANY);
    case FUTEX_WAKE_BITSET:
        return platform_futex_wake(futex, (int)call->a[2], last);
    case FUTEX_REQUEUE:
    case FUTEX_CMP_REQUEUE:
        if (!second)
            return -EFAULT;
        return platform_futex_requeue(futex, command == FUTEX_REQUEUE ? NULL : &last,
                                      (int)call->a[2], second, (int)call->a[3]);
    default:
        return -ENOSYS;
    }
}
