#include "process/signal.h"
#include "process/identity/group.h"
#include "process/identity/kin.h"
#include "process/signals/pending.h"
#include "process/signals/signalfd.h"
#include "process/signals/stop.h"
#include "process/timer.h"

enum { FIRST_REAL_TIME = 32 };

#define IGNORED_BY_DEFAULT                                                                         \
    (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH) | SIGNAL_BIT(SIGCONT))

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

static void discard_locked(struct process *process, uint64_t set)
{
    pending_drop(process, &process->pending, set);
    for (struct thread *thread = process->threads; thread; thread = thread->next)
        pending_drop(process, &thread->pending, set);
    signalfd_update_locked(process);
}

/* Makes it one with the signal that waits. An acquaintance's must not disarm a ruler's. */
static int merge(struct pending *pending, struct signal_info info)
{
    pending->info[info.signal - 1].never_fatal &= info.never_fatal;
    return 0;
}

int signal_send_locked(struct process *process, struct thread *thread, struct signal_info info)
{
    uint64_t bit = SIGNAL_BIT(info.signal);
    if (info.signal == SIGKILL)
        process_end_locked(process, SIGKILL);
    if (process->exiting)
        return 0;
    if (bit & STOP_SIGNALS)
        discard_locked(process, SIGNAL_BIT(SIGCONT));
    if (info.signal == SIGCONT) {
        discard_locked(process, STOP_SIGNALS);
        stop_end_locked(process);
    }
    const struct thread *first = thread ? thread : process->threads;
    struct pending *pending = thread ? &thread->pending : &process->pending;
    bool queues = (info.signal >= FIRST_REAL_TIME && info.signal != CANCEL_SIGNAL) ||
                  info.code == SI_TIMER;
    if (!queues && (pending->set & bit))
        return merge(pending, info);
    if (signal_ignored(process, info.signal) && !(first->mask & bit))
        return 0;
    int error = pending_add(process, pending, info);
    signalfd_update_locked(process);
    signal_route_locked(process);
    return error && info.code == SI_USER ? merge(pending, info) : error;
}

void signal_from_runtime_locked(struct process *process, int signal)
{
    signal_send_locked(process, NULL, (struct signal_info){.signal = signal, .code = SI_KERNEL});
}

bool signal_take_locked(struct thread *thread, uint64_t set, struct signal_info *info)
{
    struct process *process = thread->process;
    struct pending *pending = thread->pending.set & set ? &thread->pending : &process->pending;
    if (!(pending->set & set))
        return false;
    *info = pending_take(process, pending, set);
    if (info->code == SI_TIMER)
        timer_taken_locked(process, info);
    signalfd_update_locked(process);
    return true;
}

void signal_forget_thread_locked(struct thread *thread)
{
    pending_drop(thread->process, &thread->pending, UINT64_MAX);
    signalfd_update_locked(thread->process);
    if (thread->process->threads)
        stop_check_locked(thread->process);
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
    if (action && signal_ignored(process, signal))
        discard_locked(process, SIGNAL_BIT(signal));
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
    if (take_or_await(thread, set, deadline, info))
        return 0;
    if (!deadline)
        return -EAGAIN;
    int error = platform_sleep(thread->cpu, CLOCK_MONOTONIC, deadline);
    return take_or_await(thread, set, false, info) ? 0 : error ? error : -EAGAIN;
}

static struct signal_info from_process(const struct process *sender, struct signal_info info)
{
    info.id = sender->pid;
    info.uid = (int)sender->user.uid.real;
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

static int send_if_allowed(const struct process *sender, struct process *target,
                           struct thread *thread, struct signal_info info)
{
    if (!process_may_signal_locked(sender, target, info.signal))
        return -EPERM;
    info.never_fatal = !process_rules_locked(sender, target);
    return info.signal ? signal_send_locked(target, thread, from_process(sender, info)) : 0;
}

int signal_processes_locked(struct process *sender, long which, struct signal_info info)
{
    int result = which == HOST_ID ? -EPERM : -ESRCH;
    long group = which ? -which : sender->group;
    for (struct process *target = sender->runtime->processes; target; target = target->next) {
        if (which == -1 ? target == sender : which != target->pid && group != target->group)
            continue;
        int error = send_if_allowed(sender, target, NULL, info);
        if (!error && info.signal && which <= 0 && process_rules_locked(sender, target))
            group_note_signal_locked(target, info.signal);
        result = result ? error : 0;
    }
    return result;
}

int signal_processes(struct process *sender, long which, struct signal_info info)
{
    if (info.signal < 0 || info.signal > SIGNALS)
        return -EINVAL;
    runtime_lock(sender->runtime);
    int result = signal_processes_locked(sender, which, info);
    runtime_unlock(sender->runtime);
    return result;
}

int signal_thread(struct process *sender, int pid, int tid, struct signal_info info)
{
    if (info.signal < 0 || info.signal > SIGNALS || tid <= 0)
        return -EINVAL;
    runtime_lock(sender->runtime);
    struct thread *thread = thread_find_locked(sender, tid);
    for (struct process *other = sender->runtime->processes; other && !thread; other = other->next)
        thread = thread_find_locked(other, tid);
    int result = thread && (!pid || pid == thread->process->pid)
                     ? send_if_allowed(sender, thread->process, thread, info)
                     : -ESRCH;
    runtime_unlock(sender->runtime);
    return result;
}
