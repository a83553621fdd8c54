#include "process/start/siblings.h"

static void wait_locked(struct process *process)
{
    condition_wait(&process->threads_changed, &process->runtime->lock, NEVER);
}

static void resume_locked(struct process *process)
{
    if (--process->pauses == 0)
        condition_notify(&process->threads_changed);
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
    resume_locked(process);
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

/* The pause keeps any from running on among the remains of another, where it might fault. */
bool siblings_end(struct thread *thread)
{
    struct process *process = thread->process;
    if (process->thread_count == 1)
        return !process->exiting;
    siblings_pause(thread);
    runtime_lock(process->runtime);
    for (struct thread *other = process->threads; other && !thread->exiting; other = other->next)
        if (other != thread) {
            other->exiting = true;
            platform_kick(other->cpu);
        }
    resume_locked(process);
    while (!thread->exiting && process->thread_count > 1)
        wait_locked(process);
    runtime_unlock(process->runtime);
    return !process->exiting && !thread->exiting;
}
