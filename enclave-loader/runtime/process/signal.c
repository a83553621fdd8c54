/* Signals between processes: sending, masking and waiting. deliver.c enters the handlers. */
#include "syscalls/calls.h"

#include <string.h>

#define UNBLOCKABLE (SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGSTOP))

/* There is no job control, so the signals that would stop a process do nothing. */
#define IGNORED_BY_DEFAULT                                                                         \
    (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH) | SIGNAL_BIT(SIGCONT) |       \
     SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

bool signal_ignored(const struct process *process, int signal)
{
    uint64_t handler = process->actions[signal - 1].handler;
    return handler == (uint64_t)SIG_IGN ||
           (handler == (uint64_t)SIG_DFL && (IGNORED_BY_DEFAULT & SIGNAL_BIT(signal)));
}

static uint64_t open_to(const struct thread *thread)
{
    return ~thread->mask | thread->awaited;
}

/* Kicks the first thread that can take each of the process's signals, and those with their own. */
void signal_route_locked(const struct process *process)
{
    uint64_t shared = process->pending.set;
    for (const struct thread *thread = process->threads; thread; thread = thread->next) {
        if ((shared | thread->pending.set) & open_to(thread))
            platform_kick(thread->cpu);
        shared &= ~open_to(thread);
    }
}

void signal_send_locked(struct process *process, struct thread *thread, struct signal_info info)
{
    uint64_t bit = SIGNAL_BIT(info.signal);
    if (process->exiting)
        return;
    if (info.signal == SIGKILL) {
        process_end_locked(process, SIGKILL);
        return;
    }
    const struct thread *first = thread ? thread : process->threads;
    struct pending *pending = thread ? &thread->pending : &process->pending;
    if ((pending->set & bit) || (signal_ignored(process, info.signal) && !(first->mask & bit)))
        return;
    pending->set |= bit;
    pending->info[info.signal - 1] = info;
    signal_route_locked(process);
}

bool signal_take_locked(struct thread *thread, uint64_t set, struct signal_info *info)
{
    struct pending *pending =
        thread->pending.set & set ? &thread->pending : &thread->process->pending;
    if (!(pending->set & set))
        return false;
    *info = pending->info[__builtin_ctzll(pending->set & set)];
    pending->set &= ~SIGNAL_BIT(info->signal);
    return true;
}

void signal_set_mask_locked(struct thread *thread, uint64_t mask)
{
    thread->mask = mask & ~UNBLOCKABLE;
    if (thread->pending.set | thread->process->pending.set)
        signal_route_locked(thread->process);
}

static void set_mask(struct thread *thread, uint64_t mask)
{
    runtime_lock(thread->process->runtime);
    signal_set_mask_locked(thread, mask);
    runtime_unlock(thread->process->runtime);
}

void signal_raise(struct thread *thread, int signal)
{
    struct process *process = thread->process;
    runtime_lock(process->runtime);
    signal_send_locked(process, thread, (struct signal_info){.signal = signal, .id = process->pid});
    runtime_unlock(process->runtime);
}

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
        set_mask(call->thread, mask);
    }
    return error;
}

/* After an interruption signal_deliver does this, once it has chosen a handler. */
long unmask_after_call(const struct call *call, long result)
{
    if (call->thread->restore_mask && result != -EINTR) {
        call->thread->restore_mask = false;
        set_mask(call->thread, call->thread->mask_to_restore);
    }
    return result;
}

/* Whether the handler is a label is checked at each delivery. */
long sys_rt_sigaction(struct call *call)
{
    struct process *process = call->process;
    int signal = (int)call->a[0];
    struct action action;
    if (signal < 1 || signal > SIGNALS || call->a[3] != sizeof action.mask ||
        (call->a[1] && (SIGNAL_BIT(signal) & UNBLOCKABLE)))
        return -EINVAL;
    if (call->a[1] && GET(action, call->a[1]))
        return -EFAULT;

    runtime_lock(process->runtime);
    struct action old = process->actions[signal - 1];
    if (call->a[1])
        process->actions[signal - 1] = action;
    if (call->a[1] && signal_ignored(process, signal)) {
        process->pending.set &= ~SIGNAL_BIT(signal);
        for (struct thread *thread = process->threads; thread; thread = thread->next)
            thread->pending.set &= ~SIGNAL_BIT(signal);
    }
    runtime_unlock(process->runtime);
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
        set_mask(call->thread, how == SIG_BLOCK     ? old | set
                               : how == SIG_UNBLOCK ? old & ~set
                                                    : set);
    }
    return call->a[2] ? PUT(call->a[2], old) : 0;
}

long sys_rt_sigpending(struct call *call)
{
    runtime_lock(call->process->runtime);
    uint64_t set = (call->thread->pending.set | call->process->pending.set) & call->thread->mask;
    runtime_unlock(call->process->runtime);
    return call->a[1] == sizeof set ? PUT(call->a[0], set) : -EINVAL;
}

long sys_pause(struct call *call)
{
    return blocking(call, SYS_pause, 0, 0, 0, 0);
}

long sys_rt_sigsuspend(struct call *call)
{
    int error = call->a[0] ? mask_during_call(call, call->a[0], call->a[1]) : -EFAULT;
    return error ? error : unmask_after_call(call, sys_pause(call));
}

static bool take_or_await(struct thread *thread, uint64_t set, bool await, struct signal_info *info)
{
    runtime_lock(thread->process->runtime);
    bool taken = signal_take_locked(thread, set, info);
    thread->awaited = await && !taken ? set : 0;
    runtime_unlock(thread->process->runtime);
    return taken;
}

long sys_rt_sigtimedwait(struct call *call)
{
    union {
        struct signal_info info;
        uint8_t bytes[sizeof(siginfo_t)];
    } taken = {.bytes = {0}};
    struct timespec timeout;
    uint64_t set;
    long result = get_set(call, &set, call->a[0], call->a[3]);
    if (result || (call->a[2] && (result = GET(timeout, call->a[2]))))
        return result;
    set &= ~UNBLOCKABLE;
    if (!take_or_await(call->thread, set, true, &taken.info)) {
        result =
            call->a[2] ? blocking(call, SYS_nanosleep, (long)&timeout, 0, 0, 0) : sys_pause(call);
        if (!take_or_await(call->thread, set, false, &taken.info))
            return result ? result : -EAGAIN;
    }
    return call->a[1] && PUT(call->a[1], taken) ? -EFAULT : taken.info.signal;
}

/* Quotas outlive their processes, so this holds for orphans too. */
static bool descends(const struct process *process, const struct process *ancestor)
{
    const struct quota *quota = process->quota;
    while (quota && quota != ancestor->quota)
        quota = quota->parent;
    return quota;
}

/*
 * A process may send anything to itself and its descendants. To others of its job that its own key
 * signed, it may send only what they handle, ignore or block, and that never ends them.
 */
static bool may_signal(const struct process *sender, const struct process *target, int signal)
{
    if (descends(target, sender))
        return true;
    if (sender->job != target->job || memcmp(sender->key_id, target->key_id, sizeof sender->key_id))
        return false;
    return !signal || target->exiting || signal_ignored(target, signal) ||
           target->actions[signal - 1].handler != (uint64_t)SIG_DFL ||
           (target->threads->mask & SIGNAL_BIT(signal));
}

/* `which` is as for kill. */
static long send_to_processes(struct process *sender, long which, struct signal_info info)
{
    long result = -ESRCH, group = which ? -which : sender->group;
    if (info.signal < 0 || info.signal > SIGNALS)
        return -EINVAL;
    info.id = sender->pid;
    runtime_lock(sender->runtime);
    for (struct process *target = sender->runtime->processes; target; target = target->next) {
        if (which == -1 ? target == sender : which != target->pid && group != target->group)
            continue;
        if (!may_signal(sender, target, info.signal)) {
            result = result ? -EPERM : 0;
            continue;
        }
        result = 0;
        info.never_fatal = !descends(target, sender);
        if (info.signal)
            signal_send_locked(target, NULL, info);
    }
    runtime_unlock(sender->runtime);
    return result;
}

long sys_kill(struct call *call)
{
    return send_to_processes(call->process, (int)call->a[0],
                             (struct signal_info){.signal = (int)call->a[1], .code = SI_USER});
}

long sys_rt_sigqueueinfo(struct call *call)
{
    struct signal_info given;
    if (GET(given, call->a[2]))
        return -EFAULT;
    struct signal_info info = {.signal = (int)call->a[1], .code = SI_QUEUE, .value = given.value};
    return (int)call->a[0] > 0 ? send_to_processes(call->process, (int)call->a[0], info) : -ESRCH;
}

/* Only to threads of the caller's own process. */
long sys_tkill(struct call *call)
{
    struct process *process = call->process;
    const uint64_t *a = call->number == SYS_tgkill ? call->a + 1 : call->a;
    struct signal_info info = {.signal = (int)a[1], .code = SI_TKILL, .id = process->pid};
    if (info.signal < 0 || info.signal > SIGNALS)
        return -EINVAL;
    if (call->number == SYS_tgkill && (int)call->a[0] != process->pid)
        return -ESRCH;
    runtime_lock(process->runtime);
    struct thread *thread = thread_find_locked(process, (int)a[0]);
    if (thread && info.signal)
        signal_send_locked(process, thread, info);
    runtime_unlock(process->runtime);
    return thread ? 0 : -ESRCH;
}
