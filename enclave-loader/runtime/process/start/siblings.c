#include "process/start/siblings.h"

static void wait_locked(struct process *process)
{
    condition_wait(&process->threads_changed, &process->runtime->lock, NEVER);
}

static bool all_outside_locked(const struct process *process)
{
    const struct thread *thread = process->threads;
    while (thread && thread->outside)
        thread = thread->next;
    return !thread;
}

/* A thread that is seen inside here will see `pauses` when it next crosses, either way. */
void siblings_pause(struct thread *thread)
{
    struct process *process = thread->process;
    runtime_lock(process->runtime);
    process->pauses++;
    for (const struct thread *other = process->threads; other; other = other->next)
        if (!other->outside)
            platform_nudge(other->cpu);
    while (!all_outside_locked(process))
        wait_locked(process);
    runtime_unlock(process->runtime);
}

void siblings_resume(struct thread *thread)
{
    struct process *process = thread->process;
    runtime_lock(process->runtime);
    if (--process->pauses == 0)
        condition_notify(&process->threads_changed);
    runtime_unlock(process->runtime);
}

void thread_sit_out(struct thread *thread, bool outside)
{
    struct process *process = thread->process;
    runtime_lock(process->runtime);
    thread->outside = true;
    condition_notify(&process->threads_changed);
    while (process->pauses)
        wait_locked(process);
    thread->cpu->attention &= ~(uint32_t)NUDGED;
    thread->outside = outside;
    runtime_unlock(process->runtime);
}

bool siblings_end_locked(struct thread *thread)
{
    struct process *process = thread->process;
    while (!process->exiting && !thread->exiting && process->thread_count > 1) {
        for (struct thread *other = process->threads; other; other = other->next) /* new ones too */
            if (other != thread && !other->exiting) {
                other->exiting = true;
                platform_kick(other->cpu);
            }
        wait_locked(process);
    }
    return !process->exiting && !thread->exiting;
}
