/* Which session a terminal controls, and which of its groups may use it. */
#include "process/identity/kin.h"
#include "process/thread.h"
#include "terminal/terminal.h"

static bool is_lent(struct terminal *terminal)
{
    return terminal->ops->is_lent && terminal->ops->is_lent(terminal);
}

static bool controls_caller_locked(const struct terminal *terminal)
{
    return tie_of_locked(thread_calling->process) == &terminal->tie;
}

static bool is_background_locked(const struct terminal *terminal)
{
    return terminal->tie.foreground != thread_calling->process->group &&
           controls_caller_locked(terminal);
}

bool terminal_is_background(struct terminal_file *file)
{
    runtime_lock(file->terminal->runtime);
    bool background = is_background_locked(file->terminal);
    runtime_unlock(file->terminal->runtime);
    return background;
}

/* The signal is the caller's doing, so it reaches only those that kill would. */
static int await_turn_locked(const struct terminal *terminal, int signal, bool lent)
{
    struct process *process = thread_calling->process;
    if (!lent && !is_background_locked(terminal))
        return 0;
    if (signal_ignored(process, signal) || (thread_calling->mask & SIGNAL_BIT(signal)))
        return signal == SIGTTOU && !lent ? 0 : -EIO;
    if (group_is_orphaned_locked(process))
        return -EIO;
    signal_processes_locked(process, 0, (struct signal_info){.signal = signal, .code = SI_KERNEL});
    return -EINTR;
}

int terminal_await_turn(struct terminal_file *file, int signal)
{
    bool lent = is_lent(file->terminal);
    runtime_lock(file->terminal->runtime);
    int error = await_turn_locked(file->terminal, signal, lent);
    runtime_unlock(file->terminal->runtime);
    return error;
}

static int read_id(const struct terminal_file *file, const int *id)
{
    runtime_lock(file->terminal->runtime);
    int result = file->is_master || controls_caller_locked(file->terminal) ? *id : -ENOTTY;
    runtime_unlock(file->terminal->runtime);
    return result;
}

int terminal_foreground(struct terminal_file *file)
{
    int group = read_id(file, &file->terminal->tie.foreground);
    return group > 0 && is_lent(file->terminal) ? HOST_ID : group;
}

int terminal_session(struct terminal_file *file)
{
    int session = read_id(file, &file->terminal->tie.session);
    return session ? session : -ENOTTY;
}

/* To take the terminal from a stranger would stop it at its next read. */
static bool holds_a_stranger_locked(const struct process *caller, int group)
{
    for (const struct process *other = caller->runtime->processes; other; other = other->next)
        if (other->group == group && !other->exiting && !process_may_see_locked(caller, other))
            return true;
    return false;
}

static int set_foreground_locked(struct terminal *terminal, int group)
{
    const struct process *caller = thread_calling->process;
    int error = await_turn_locked(terminal, SIGTTOU, false);
    if (error || group < 0)
        return error == -EIO ? -ENOTTY : error ? error : -EINVAL;
    if (!controls_caller_locked(terminal))
        return -ENOTTY;
    if (!group_find_locked(caller, group))
        return process_find_locked(caller->runtime, group) ? -EPERM : -ESRCH;
    if (group != terminal->tie.foreground &&
        holds_a_stranger_locked(caller, terminal->tie.foreground))
        return -EPERM;
    terminal->tie.foreground = group;
    return 0;
}

int terminal_set_foreground(struct terminal_file *file, int group)
{
    runtime_lock(file->terminal->runtime);
    int error = set_foreground_locked(file->terminal, group);
    runtime_unlock(file->terminal->runtime);
    return error;
}

int terminal_take(struct terminal *terminal, struct process *process)
{
    mutex_lock(&terminal->mutex);
    runtime_lock(terminal->runtime);
    int error = terminal->handle < 0 ? -EIO : tie_take_locked(&terminal->tie, process);
    runtime_unlock(terminal->runtime);
    mutex_unlock(&terminal->mutex);
    return error;
}

int terminal_leave(struct terminal *terminal)
{
    struct process *process = thread_calling->process;
    runtime_lock(terminal->runtime);
    bool controls = controls_caller_locked(terminal);
    if (controls && process->session == process->pid) {
        tie_signal_locked(terminal->runtime, &terminal->tie, SIGHUP);
        tie_signal_locked(terminal->runtime, &terminal->tie, SIGCONT);
        terminal->tie.session = terminal->tie.foreground = 0;
    } else if (controls) {
        process->left_terminal = true;
    }
    runtime_unlock(terminal->runtime);
    return controls ? 0 : -ENOTTY;
}
