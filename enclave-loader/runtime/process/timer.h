/* Timers. One host thread, started on demand, fires those of all processes. */
#ifndef PROCESS_TIMER_H
#define PROCESS_TIMER_H

#include "process/runtime.h"

enum { REAL_TIMER = 0, MAX_TIMERS = 32 }; /* REAL_TIMER is the ID of ITIMER_REAL and alarm */

struct timer {
    bool used;
    int clock, signal, thread; /* signal 0 for none, thread 0 for the process */
    int overruns;
    uint64_t value;
    int64_t expiry, interval; /* CLOCK_MONOTONIC nanoseconds; expiry 0 if disarmed */
};

struct timer_setting {
    int64_t interval, value;
};

/* These return a negative errno on failure. timer_add returns the ID. */
int timer_add(struct process *process, struct timer timer);
int timer_remove(struct process *process, int id);

/* Reads a timer into *old, and sets it if `wanted` is not NULL. Returns its overruns. */
int timer_exchange(struct process *process, int id, const struct timer_setting *wanted,
                   bool absolute, struct timer_setting *old);

/* Waits for the thread to end, once runtime->stopping is set. */
void timers_stop(occlum_runtime *runtime);

#endif
