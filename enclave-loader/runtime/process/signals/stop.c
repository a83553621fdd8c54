#include "process/signals/stop.h"
#include "process/identity/group.h"

#include <sys/wait.h>

void stop_begin_locked(struct process *process, int signal)
{
    if (signal == SIGSTOP || !group_is_orphaned_locked(process))
        process->stop_signal = signal;
}

void stop_check_locked(struct process *process)
{
    if (!process->stop_signal || process->stopped || process->exiting)
        return;
    bool all = true;
    for (const struct thread *thread = process->threads; thread; thread = thread->next) {
        if (!thread->stopped) {
            platform_kick(thread->cpu);
            all = false;
        }
    }
    if ((process->stopped = all))
        process_report_locked(process, W_STOPCODE(process->stop_signal));
}

void stop_thread_locked(struct thread *thread)
{
    occlum_runtime *runtime = thread->process->runtime;
    thread->stopped = true;
    stop_check_locked(thread->process);
    runtime_unlock(runtime);
    platform_sleep(thread->cpu, CLOCK_MONOTONIC, NEVER);
    runtime_lock(runtime);
    thread->cpu->attention = 1;
}

void stop_end_locked(struct process *process)
{
    if (!process->stop_signal)
        return;
    process->stop_signal = 0;
    process->stopped = false;
    for (struct thread *thread = process->threads; thread; thread = thread->next) {
        thread->stopped = false;
        platform_kick(thread->cpu);
    }
    process_report_locked(process, CONTINUED_STATUS);
}
