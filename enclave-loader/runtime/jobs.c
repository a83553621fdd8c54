/* The host's hold on the jobs that it has started: waiting for them, and signalling them. */
#include "process/identity/group.h"
#include "terminal/console.h"

/* How long a stopped first process waits for the rest, which may be tidying up the terminal. */
#define PATIENCE (SECOND / 2)
#define GLANCE (SECOND / 50)

static bool all_stopped_locked(const struct process *first)
{
    for (const struct process *other = first->runtime->processes; other; other = other->next)
        if (other->job == first->job && !other->zombie && !other->stopped)
            return false;
    return true;
}

/* Returns the first process once it has ended or, if asked, stopped. NULL if there is none. */
static struct process *await_locked(occlum_runtime *runtime, int pid, bool stops)
{
    for (int64_t since = 0;;) {
        struct process *process = process_find_locked(runtime, pid);
        if (!process || process->job != pid || process->zombie)
            return process && process->job == pid ? process : NULL;
        const int64_t now = platform_now(CLOCK_MONOTONIC);
        bool stopped = stops && process->stopped && process->news && !process->exiting;
        since = !stopped ? 0 : since ? since : now;
        if (stopped && (all_stopped_locked(process) ||
                        (process->stop_signal != SIGSTOP && now - since > PATIENCE)))
            return process;
        condition_wait(&runtime->process_ended, &runtime->lock, stopped ? now + GLANCE : NEVER);
    }
}

static int wait_for(occlum_runtime *runtime, int pid, int *status, bool stops)
{
    struct console *console = NULL;
    runtime_lock(runtime);
    struct process *process = await_locked(runtime, pid, stops);
    const int result = process ? 0 : -1;
    const bool ended = process && process->zombie;
    if (ended) {
        *status = process->status;
        console = process->console;
        process_reap_locked(process);
    } else if (process) {
        *status = process->news;
        process->news = 0;
        console = console_hold_locked(process);
    }
    runtime_unlock(runtime);
    (ended ? console_release : console_suspend)(console);
    return result;
}

int occlum_wait(occlum_runtime *runtime, int pid, int *status)
{
    return wait_for(runtime, pid, status, false);
}

int occlum_wait_or_stop(occlum_runtime *runtime, int pid, int *status)
{
    return wait_for(runtime, pid, status, true);
}

static void signal_foreground_locked(const struct process *process, int signal)
{
    const struct tie *tie = signal == SIGCONT ? NULL : tie_of_locked(process);
    const struct tie own = {
        .job = process->job, .session = process->session, .foreground = process->group};
    tie_signal_locked(process->runtime, tie ? tie : &own, signal);
}

int occlum_kill(occlum_runtime *runtime, int pid, int signal)
{
    if (signal < 1 || signal > SIGNALS || pid == INT_MIN)
        return -1;
    runtime_lock(runtime);
    struct process *process = process_find_locked(runtime, pid < 0 ? -pid : pid);
    struct console *console = process && signal == SIGCONT ? console_hold_locked(process) : NULL;
    runtime_unlock(runtime);
    console_resume(console);

    runtime_lock(runtime);
    process = process_find_locked(runtime, pid < 0 ? -pid : pid);
    if (process && pid < 0)
        signal_foreground_locked(process, signal);
    else if (process)
        signal_send_locked(process, NULL, (struct signal_info){.signal = signal, .code = SI_USER});
    runtime_unlock(runtime);
    return process ? 0 : -1;
}
