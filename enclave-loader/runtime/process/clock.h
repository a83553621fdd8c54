/* The clocks that a program can name: the host's wall clocks, and CPU time. */
#ifndef PROCESS_CLOCK_H
#define PROCESS_CLOCK_H

#include "process/thread.h"

/* Other IDs could name the clocks of the host's processes and devices. */
static inline bool clock_is_wall(int clock)
{
    return clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC ||
           (clock >= CLOCK_MONOTONIC_RAW && clock <= CLOCK_BOOTTIME);
}

/* The same clock, by an ID that means it to every thread of the process. */
int clock_resolve(const struct thread *thread, int clock);

/* Whether a resolved clock counts the time of this very thread. */
bool clock_is_of(const struct thread *thread, int clock);

/* Whether it counts that of another process. */
bool clock_is_foreign(const struct process *process, int clock);

/*
 * Reads a resolved clock, or gives -EINVAL if the process may not. *rate is the most that it can
 * advance in a nanosecond.
 */
int64_t clock_read_locked(const struct process *process, int clock, int *rate);

int64_t clock_read(const struct thread *thread, int clock);

/* How long to sleep before looking again at a CPU-time clock that has this much left to run. */
static inline int64_t clock_patience(int64_t left, int rate)
{
    const int64_t tick = SECOND / 1000;
    return left / rate > tick ? left / rate : tick;
}

/* Sleeps until a CPU-time clock shows this time. Returns 0, -EINTR or -EINVAL. */
int clock_await(const struct thread *thread, int clock, int64_t time);

#endif
