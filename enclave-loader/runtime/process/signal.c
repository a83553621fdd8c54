#include "process/signal.h"
#include "process/thread.h"

#include <string.h>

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

void signal_set_mask(struct thread *thread, uint64_t mask)
{
    runtime_lock(thread->process->runtime);
    signal_set_mask_locked(thread, mask);
    runtime_unlock(thread->process->runtime);
}

uint64_t signal_pending(const struct thread *thread)
{
    runtime_lock(thread->process->runtime);
    uint64_t set = (thread->pending.set | thread->process->pending.set) & thread->mask;
    runtime_unlock(thread->process->runtime);
    return set;
}

/* Whether the handler is a label is checked at each delivery. */
struct action signal_exchange_action(struct process *process, int signal,
                                     const struct action *action)
{
    runtime_lock(process->runtime);
    struct action old = process->actions[signal - 1];
    if (action)
        process->actions[signal - 1] = *action;
    if (action && signal_ignored(process, signal)) {
        process->pending.set &= ~SIGNAL_BIT(signal);
        for (struct thread *thread = process->threads; thread; thread = thread->next)
            thread->pending.set &= ~SIGNAL_BIT(signal);
    }
    runtime_unlock(process->runtime);
    return old;
}

static bool take_or_await(struct thread *thread, uint64_t set, bool await, struct signal_info *info)
{
    runtime_lock(thread->process->runtime);
    bool taken = signal_take_locked(thread, set, info);
    thread->awaited = await && !taken ? set : 0;
    runtime_unlock(thread->process->runtime);
    return taken;
}

int signal_await(struct thread *thread, uint64_t set, int64_t deadline, struct signal_info *info)
{
    set &= ~UNBLOCKABLE;
    if (take_or_await(thread, set, true, info))
        return 0;
    int error = platform_sleep(thread->cpu, CLOCK_MONOTONIC, deadline);
    return take_or_await(thread, set, false, info) ? 0 : error ? error : -EAGAIN;
}

static struct signal_info from_process(const struct process *sender, struct signal_info info)
{
    info.id = sender->pid;
    info.uid = (int)sender->runtime->uid;
    return info;
}

void signal_raise(struct thread *thread, int signal)
{
    struct process *process = thread->process;
    struct signal_info info = from_process(process, (struct signal_info){.signal = signal});
    runtime_lock(process->runtime);
    signal_send_locked(process, thread, info);
    runtime_unlock(process->runtime);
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

int signal_processes(struct process *sender, long which, struct signal_info info)
{
    int result = -ESRCH;
    long group = which ? -which : sender->group;
    if (info.signal < 0 || info.signal > SIGNALS)
        return -EINVAL;
    info = from_process(sender, info);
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

int signal_own_thread(struct process *process, int tid, int signal)
{
    struct signal_info info = {.signal = signal, .code = SI_TKILL};
    if (signal < 0 || signal > SIGNALS)
        return -EINVAL;
    runtime_lock(process->runtime);
    struct thread *thread = thread_find_locked(process, tid);
    if (thread && signal)
        signal_send_locked(process, thread, from_process(process, info));
    runtime_unlock(process->runtime);
    return thread ? 0 : -ESRCH;
}
