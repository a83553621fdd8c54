#include "process/identity/group.h"
#include "process/identity/kin.h"
#include "process/signals/stop.h"

#include <string.h>

static bool in_session(const struct process *process, int job, int session)
{
    return process->job == job && process->session == session;
}

void group_enter_locked(struct process *process)
{
    process->group = process->group ? process->group : process->pid;
    process->session = process->session ? process->session : process->pid;
    for (struct tie *tie = process->runtime->ties; tie; tie = tie->next) {
        if (tie->id != process->claimed_terminal || tie->session)
            continue;
        if (!tie->job) /* the host's terminal, for a first process */
            tie_set_owner_locked(tie, process);
        tie->session = process->session;
        tie->foreground = process->group;
    }
}

static int read_id(struct process *caller, int pid, bool session)
{
    runtime_lock(caller->runtime);
    const struct process *process = pid ? process_find_locked(caller->runtime, pid) : caller;
    int id = !process || !process_may_see_locked(caller, process) ? -ESRCH
             : session                                            ? process->session
                                                                  : process->group;
    runtime_unlock(caller->runtime);
    return id;
}

int process_group(struct process *caller, int pid)
{
    return read_id(caller, pid, false);
}

int process_session(struct process *caller, int pid)
{
    return read_id(caller, pid, true);
}

struct process *group_find_locked(const struct process *process, int group)
{
    struct process *other = process->runtime->processes;
    while (other && !(other->group == group && in_session(other, process->job, process->session)))
        other = other->next;
    return other;
}

static int set_group_locked(struct process *caller, int pid, int group)
{
    struct process *process = pid ? process_find_locked(caller->runtime, pid) : caller;
    if (!process || (process != caller && process->parent != caller))
        return -ESRCH;
    if (process->session != caller->session)
        return -EPERM;
    if (process != caller && process->has_executed)
        return -EACCES;
    group = group ? group : process->pid;
    if (process->session == process->pid ||
        (group != process->pid && !group_find_locked(caller, group)))
        return -EPERM;
    process->group = group;
    return 0;
}

int process_set_group(struct process *caller, int pid, int group)
{
    runtime_lock(caller->runtime);
    int error = set_group_locked(caller, pid, group);
    runtime_unlock(caller->runtime);
    return error;
}

int process_new_session(struct process *caller)
{
    runtime_lock(caller->runtime);
    bool leads = group_find_locked(caller, caller->pid);
    if (!leads) {
        caller->group = caller->session = caller->pid;
        caller->left_terminal = false;
    }
    runtime_unlock(caller->runtime);
    return leads ? -EPERM : caller->pid;
}

/* The host looks after the first process, as a shell would. `gone` is an ID to leave out. */
static bool is_looked_after(const struct process *process, int gone)
{
    const struct process *parent = process->parent;
    if (process->pid == gone || process->zombie)
        return false;
    if (process->pid == process->job)
        return process->session == HOST_ID;
    return parent && parent->pid != gone && parent->group != process->group &&
           parent->session == process->session;
}

static bool is_orphaned_without(const struct process *member, int gone)
{
    for (const struct process *other = member->runtime->processes; other; other = other->next)
        if (other->group == member->group && is_looked_after(other, gone))
            return false;
    return true;
}

bool group_is_orphaned_locked(const struct process *member)
{
    return is_orphaned_without(member, 0);
}

static bool has_stopped_member(const struct process *member)
{
    const struct process *other = member->runtime->processes;
    while (other && !(other->group == member->group && other->stop_signal && !other->exiting))
        other = other->next;
    return other;
}

void group_note_signal_locked(struct process *member, int signal)
{
    if (signal == SIGCONT)
        member->group_signals &= ~STOP_SIGNALS;
    else
        member->group_signals |= SIGNAL_BIT(signal);
}

/* One that came as the call began still counts, since the parent has not yet acted on it. */
void group_begin_child_locked(struct process *parent)
{
    parent->group_signals &= parent->pending.set & ~thread_calling->mask;
}

void group_catch_up_locked(struct process *child)
{
    const struct process *parent = child->parent;
    uint64_t missed = parent && parent->group == child->group ? parent->group_signals : 0;
    for (; missed; missed &= missed - 1)
        signal_from_runtime_locked(child, __builtin_ctzll(missed) + 1);
}

void tie_signal_locked(occlum_runtime *runtime, const struct tie *tie, int signal)
{
    for (struct process *other = runtime->processes; other; other = other->next)
        if (other->group == tie->foreground && in_session(other, tie->job, tie->session)) {
            group_note_signal_locked(other, signal);
            signal_from_runtime_locked(other, signal);
        }
}

/* Anybody can put a stopped child in a group and orphan it, so these go only where kill can. */
static void hang_up_group_locked(struct process *process, int group)
{
    struct signal_info info = {.signal = SIGHUP, .code = SI_KERNEL};
    if (!group_find_locked(process, group))
        return;
    signal_processes_locked(process, -group, info);
    info.signal = SIGCONT;
    signal_processes_locked(process, -group, info);
}

void group_leave_locked(struct process *process)
{
    occlum_runtime *runtime = process->runtime;
    struct tie *tie = process->session == process->pid ? tie_of_locked(process) : NULL;
    if (tie) {
        tie_signal_locked(runtime, tie, SIGHUP);
        tie->session = tie->foreground = 0;
    } else if (process->last_foreground) {
        hang_up_group_locked(process, process->last_foreground);
    }
    for (const struct process *other = runtime->processes; other; other = other->next)
        if ((other == process || other->parent == process) && is_looked_after(other, 0) &&
            has_stopped_member(other) && is_orphaned_without(other, process->pid))
            hang_up_group_locked(process, other->group);
}

struct tie *tie_of_locked(const struct process *process)
{
    struct tie *tie = process->left_terminal ? NULL : process->runtime->ties;
    while (tie && !(tie->session && in_session(process, tie->job, tie->session)))
        tie = tie->next;
    return tie;
}

void tie_set_owner_locked(struct tie *tie, const struct process *process)
{
    tie->job = process->job;
    tie->user = process->user.uid.effective;
    memcpy(tie->key_id, process->key_id, sizeof tie->key_id);
}

int tie_take_locked(struct tie *tie, struct process *process)
{
    const struct tie *own = tie_of_locked(process);
    if (process->session != process->pid || process->job != tie->job)
        return -EPERM;
    if (own || tie->session)
        return own == tie ? 0 : -EPERM;
    if (!process->pid && !process->claimed_terminal)
        process->claimed_terminal = tie->id;
    tie->session = process->session;
    tie->foreground = process->group;
    process->left_terminal = false;
    return 0;
}

void tie_hang_up_locked(occlum_runtime *runtime, struct tie *tie)
{
    struct process *leader = process_find_locked(runtime, tie->session);
    if (leader) {
        leader->last_foreground = tie->foreground;
        signal_from_runtime_locked(leader, SIGHUP);
        signal_from_runtime_locked(leader, SIGCONT);
    }
    tie->session = tie->foreground = 0;
}
