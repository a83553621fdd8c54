/* Every system call of the program comes here. These are the ones that stores must know of. */
#include "store.h"

#include <fcntl.h>
#include <sched.h>

#include "ksigaction.h"

enum { FUTEX_QUEUES = 256, FUTEX_WAKE_BITSET = 10, FUTEX_COMMAND = 127 };

hidden void __store_restorer(void);
long __real___syscall_cp_asm(volatile void *, long, long, long, long, long, long, long);

long __store_issue(const struct call *call)
{
    struct store_thread *self = &store_self;
    const long number = call->number, *a = call->a;
    long result;
    if (__store_guard_descriptors(number, a, &result) ||
        (__store_files.count && __store_keep_coherent(number, a, &result)))
        return result;
    if (number == SYS_exit)
        __store_thread_ends();
    /* A child of vfork would leave these as its parent's. */
    bool is_quiet = !self->depth && !self->busy && number != SYS_execve && number != SYS_execveat &&
                    number != SYS_exit_group;
    if (is_quiet) {
        HAZARD(__pthread_self()) = 0;
        self->is_quiet = true;
    }
    if (call->cancel)
        result = __real___syscall_cp_asm(call->cancel, number, a[0], a[1], a[2], a[3], a[4], a[5]);
    else
        result = __syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    self->is_quiet = false;
    return result;
}

/* A word in a store has no lasting place, so threads wait on a counter that its address picks. */
static long futex(struct call *call)
{
    static volatile int queues[FUTEX_QUEUES];
    long *a = call->a;
    int command = a[1] & FUTEX_COMMAND;
    bool waits = command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET;
    bool moves = command == FUTEX_REQUEUE || command == FUTEX_CMP_REQUEUE;
    bool is_stored = is_tagged((uint64_t)a[0]);
    struct timespec timeout;
    if (waits && is_tagged((uint64_t)a[3]))
        a[3] = (long)memcpy(&timeout, (void *)a[3], sizeof timeout);
    if (!is_stored && !(moves && is_tagged((uint64_t)a[4])))
        return __store_issue(call);
    if (!waits && !moves && command != FUTEX_WAKE && command != FUTEX_WAKE_BITSET)
        return -ENOSYS;
    volatile int *queue = &queues[(uint64_t)a[0] * UINT64_C(0x9e3779b97f4a7c15) >> 56];
    int turn = *queue, value;
    if (waits || command == FUTEX_CMP_REQUEUE) {
        memcpy(&value, (void *)a[0], sizeof value);
        if (value != (int)a[waits ? 2 : 5])
            return -EAGAIN;
    }
    if (!waits && !is_stored) /* those that cannot be moved are woken */
        return __syscall(SYS_futex, a[0], FUTEX_WAKE | (a[1] & FUTEX_PRIVATE), INT_MAX);
    if (!waits) {
        a_inc(queue);
        return __syscall(SYS_futex, queue, FUTEX_WAKE | FUTEX_PRIVATE, INT_MAX);
    }
    a[0] = (long)queue;
    a[1] |= FUTEX_PRIVATE;
    a[2] = turn;
    long result = __store_issue(call);
    return result == -EAGAIN ? 0 : result;
}

static long fork_with_stores(const struct call *call)
{
    const long *a = call->a;
    if (call->number == SYS_clone && a[0] & CLONE_VM)
        return -ENOSYS;
    store_enter();
    __store_flush_files();
    long result = __syscall(call->number, a[0], a[1], a[2], a[3], a[4]);
    if (!result)
        __store_thread_forked();
    if (result >= 0)
        __store_forked(!result);
    store_leave();
    return result;
}

static long set_action(struct call *call)
{
    struct k_sigaction action;
    if (call->a[1]) {
        call->a[1] = (long)memcpy(&action, (void *)call->a[1], sizeof action);
        if ((uintptr_t)action.handler > (uintptr_t)SIG_IGN) {
            __store_has_handlers = true;
            action.restorer = __store_restorer;
        }
    }
    return __store_with_arguments(call);
}

/* A stack in a store gets a stand-in of the same size. */
static long set_signal_stack(const struct call *call)
{
    struct store_thread *self = &store_self;
    stack_t given = {0}, real, old;
    if (call->a[0])
        memcpy(&given, (void *)call->a[0], sizeof given);
    real = given;
    bool is_stored = is_tagged((uintptr_t)given.ss_sp) && !(given.ss_flags & SS_DISABLE);
    if (is_stored && !(real.ss_sp = store_allocate(given.ss_size)))
        return -ENOMEM;
    long result = __syscall(SYS_sigaltstack, call->a[0] ? &real : NULL, &old);
    if (result < 0) {
        if (is_stored)
            __syscall(SYS_munmap, real.ss_sp, real.ss_size);
        return result;
    }
    if (self->given_stack.ss_sp && old.ss_sp == self->signal_stack.ss_sp)
        old.ss_sp = self->given_stack.ss_sp;
    if (call->a[1])
        memcpy((void *)call->a[1], &old, sizeof old);
    if (call->a[0]) {
        if (self->given_stack.ss_sp)
            __syscall(SYS_munmap, self->signal_stack.ss_sp, self->signal_stack.ss_size);
        self->given_stack = is_stored ? given : (stack_t){0};
        self->signal_stack = real;
    }
    return 0;
}

static long dispatch(struct call *call)
{
    long result;
    switch (call->number) {
    case SYS_futex:
        return futex(call);
    case SYS_fork:
    case SYS_clone:
        return fork_with_stores(call);
    case SYS_rt_sigaction:
        return set_action(call);
    case SYS_sigaltstack:
        return set_signal_stack(call);
    case SYS_fcntl:
        __store_files.has_locks |= call->a[1] == F_SETLK || call->a[1] == F_SETLKW;
        return __store_with_arguments(call);
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mremap:
    case SYS_mprotect:
    case SYS_madvise:
    case SYS_msync:
        return __store_serve_mapping(call->number, call->a, &result) ? result : __store_issue(call);
    default:
        return __store_with_arguments(call);
    }
}

long __store_system_call(struct call *call)
{
    struct store_thread *self = &store_self;
    if (!self->depth && !self->busy) /* what is left is of calls that never returned */
        __store_release_scratch(0, NULL);
    struct scratch before = self->scratch;
    long result = dispatch(call);
    __store_release_scratch(before.used, before.pieces);
    return result;
}

long __wrap___syscall_cp_asm(volatile void *cancel, long number, long a, long b, long c, long d,
                             long e, long f)
{
    int saved_errno = errno;
    long result = __store_system_call(&(struct call){number, {a, b, c, d, e, f}, cancel});
    errno = saved_errno;
    return result;
}
