/* Signals. */
#include "process/signals/signalfd.h"
#include "syscalls/calls.h"

static int get_set(const struct call *call, uint64_t *set, uint64_t address, uint64_t size)
{
    return size == sizeof *set ? GET(*set, address) : -EINVAL;
}

int mask_during_call(const struct call *call, uint64_t address, uint64_t size)
{
    uint64_t mask;
    int error = address ? get_set(call, &mask, address, size) : 0;
    if (address && !error) {
        call->thread->mask_to_restore = call->thread->mask;
        call->thread->restore_mask = true;
        signal_set_mask(call->thread, mask);
    }
    return error;
}

/* After an interruption signal_deliver does this, once it has chosen a handler. */
long unmask_after_call(const struct call *call, long result)
{
    if (call->thread->restore_mask && result != -EINTR) {
        call->thread->restore_mask = false;
        signal_set_mask(call->thread, call->thread->mask_to_restore);
    }
    return result;
}

long sys_rt_sigaction(struct call *call)
{
    int signal = (int)call->a[0];
    struct action action;
    if (signal < 1 || signal > SIGNALS || call->a[3] != sizeof action.mask ||
        (call->a[1] && (SIGNAL_BIT(signal) & UNBLOCKABLE)))
        return -EINVAL;
    if (call->a[1] && GET(action, call->a[1]))
        return -EFAULT;
    struct action old = signal_exchange_action(call->process, signal, call->a[1] ? &action : NULL);
    return call->a[2] ? PUT(call->a[2], old) : 0;
}

long sys_rt_sigprocmask(struct call *call)
{
    uint64_t old = call->thread->mask, set;
    int how = (int)call->a[0];
    if (call->a[3] != sizeof set)
        return -EINVAL;
    if (call->a[1]) {
        if (GET(set, call->a[1]))
            return -EFAULT;
        if (how != SIG_BLOCK && how != SIG_UNBLOCK && how != SIG_SETMASK)
            return -EINVAL;
        signal_set_mask(call->thread, how == SIG_BLOCK     ? old | set
                                      : how == SIG_UNBLOCK ? old & ~set
                                                           : set);
    }
    return call->a[2] ? PUT(call->a[2], old) : 0;
}

long sys_rt_sigpending(struct call *call)
{
    uint64_t set = signal_pending(call->thread);
    return call->a[1] == sizeof set ? PUT(call->a[0], set) : -EINVAL;
}

long sys_pause(struct call *call)
{
    return platform_sleep(call->thread->cpu, CLOCK_MONOTONIC, NEVER);
}

long sys_rt_sigsuspend(struct call *call)
{
    int error = call->a[0] ? mask_during_call(call, call->a[0], call->a[1]) : -EFAULT;
    return error ? error : unmask_after_call(call, sys_pause(call));
}

long sys_rt_sigtimedwait(struct call *call)
{
    union {
        struct signal_info info;
        uint8_t bytes[sizeof(siginfo_t)];
    } taken = {.bytes = {0}};
    uint64_t set;
    int error = get_set(call, &set, call->a[0], call->a[3]);
    int64_t timeout = error ? error : read_timeout(call, call->a[2]);
    if (timeout < 0)
        return timeout;
    int64_t deadline = waiter_deadline(&call->thread->waiter, timeout);
    if ((error = signal_await(call->thread, set, deadline, &taken.info)))
        return error;
    return call->a[1] && PUT(call->a[1], taken) ? -EFAULT : taken.info.signal;
}

long sys_rt_sigreturn(struct call *call)
{
    signal_return(call->thread);
    return (long)call->thread->cpu->context.reg[RAX];
}

long sys_sigaltstack(struct call *call)
{
    struct signal_stack old = signal_stack_describe(call->thread), stack;
    int error = 0;
    if (call->a[0] && !(error = GET(stack, call->a[0])))
        error = signal_stack_set(call->thread, stack);
    return error || !call->a[1] ? error : PUT(call->a[1], old);
}

long sys_kill(struct call *call)
{
    return signal_processes(call->process, (int)call->a[0],
                            (struct signal_info){.signal = (int)call->a[1], .code = SI_USER});
}

/* The sender's ID and user are always the true ones. Only to itself may it pose as the system. */
static int get_info(const struct call *call, struct signal_info *info, int signal, uint64_t address)
{
    struct signal_info given;
    if (GET(given, address))
        return -EFAULT;
    bool poses = given.code >= 0 || given.code == SI_TKILL;
    if (given.code == SI_TIMER || (poses && (int)call->a[0] != call->process->pid))
        return -EPERM;
    *info = (struct signal_info){.signal = signal, .code = given.code, .value = given.value};
    return 0;
}

long sys_rt_sigqueueinfo(struct call *call)
{
    struct signal_info info;
    int pid = (int)call->a[0], error = get_info(call, &info, (int)call->a[1], call->a[2]);
    return error ? error : pid > 0 ? signal_processes(call->process, pid, info) : -ESRCH;
}

long sys_rt_tgsigqueueinfo(struct call *call)
{
    struct signal_info info;
    int pid = (int)call->a[0], error = get_info(call, &info, (int)call->a[2], call->a[3]);
    if (error || pid <= 0)
        return error ? error : -EINVAL;
    return signal_thread(call->process, pid, (int)call->a[1], info);
}

long sys_tkill(struct call *call)
{
    return signal_thread(call->process, 0, (int)call->a[0],
                         (struct signal_info){.signal = (int)call->a[1], .code = SI_TKILL});
}

long sys_tgkill(struct call *call)
{
    if ((int)call->a[0] <= 0)
        return -EINVAL;
    return signal_thread(call->process, (int)call->a[0], (int)call->a[1],
                         (struct signal_info){.signal = (int)call->a[2], .code = SI_TKILL});
}

long sys_signalfd4(struct call *call)
{
    struct file *file;
    uint64_t set;
    int fd = (int)call->a[0], flags = call->number == SYS_signalfd4 ? (int)call->a[3] : 0;
    int error = get_set(call, &set, call->a[1], call->a[2]);
    if (error || (flags & ~(O_CLOEXEC | O_NONBLOCK)))
        return error ? error : -EINVAL;
    if (fd == -1) {
        error = signalfd_new(&file, call->process, set, flags & O_NONBLOCK);
        return error ? error : add_file(call, file, flags & O_CLOEXEC);
    }
    if (!(file = descriptor_get(&call->process->descriptors, fd)))
        return -EBADF;
    error = signalfd_change(file, set);
    file_put(file);
    return error ? error : fd;
}
