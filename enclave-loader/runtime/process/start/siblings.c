#include "process/start/siblings.h"

/* The stop keeps any from running on among the remains of another, where it might fault. */
bool siblings_end(struct thread *thread)
{
    struct process *process = thread->process;
    if (process->thread_count == 1)
        return !process->exiting;
    stop_all(&thread->domain->stop);
    runtime_lock(process->runtime);
    for (struct thread *other = process->threads; other && !thread->exiting; other = other->next)
        if (other != thread) {
            other->exiting = true;
            platform_kick(other->cpu);
        }
    stop_resume(&thread->domain->stop);
    while (!thread->exiting && process->thread_count > 1)
        condition_wait(&process->threads_changed, &process->runtime->lock, NEVER);
    runtime_unlock(process->runtime);
    return !process->exiting && !thread->exiting;
}
