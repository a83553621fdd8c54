/* What fork and exec ask of a process's other threads: to keep still, or to end. */
#ifndef PROCESS_SIBLINGS_H
#define PROCESS_SIBLINGS_H

#include "process/thread.h"

/*
 * Between these two no other thread runs the program. One that is in a system call is left in it,
 * so no call comes back early. The caller is outside, and holds no lock.
 */
void siblings_pause(struct thread *thread);
void siblings_resume(struct thread *thread);

/* Waits until the thread is the only one. Returns false if it must end itself instead. */
bool siblings_end(struct thread *thread);

void thread_sit_out(struct thread *thread, bool outside);

/* A thread that may have siblings calls this just after it leaves its domain, and just before. */
static inline void thread_cross(struct thread *thread, bool outside)
{
    thread->outside = outside;
    if (thread->process->pauses || (thread->cpu->attention & NUDGED))
        thread_sit_out(thread, outside);
}

#endif
