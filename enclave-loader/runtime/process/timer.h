/* Timers. One host thread, started on demand, fires those of all processes. */
#ifndef PROCESS_TIMER_H
#define PROCESS_TIMER_H

#include "process/runtime.h"

/* The first IDs are ITIMER_REAL, which is alarm's too, ITIMER_VIRTUAL and ITIMER_PROF. */
enum { INTERVAL_TIMERS = 3, MAX_TIMERS = INTERVAL_TIMERS + 256 };

struct thread;
struct signal_info;

struct timer {
    bool used;
    bool value_is_id;
    int clock;          /* as clock_resolve gives it */
    int signal, thread; /* signal 0 for none, thread 0 for the process */
    int overruns;       /* of the signal that was last taken */
    uint64_t value;
    int64_t expiry, interval; /* on its CPU-time clock, or CLOCK_MONOTONIC; expiry 0 if disarmed */
};

struct timer_setting {
    int64_t interval, value;
};

/* These return a negative errno on failure. timer_add returns the ID. */
int timer_add(const struct thread *caller, struct timer timer);
int timer_remove(const struct thread *caller, int id);

/* Reads a timer into *old, and sets it if `wanted` is not NULL. Returns its overruns. */
int timer_exchange(const struct thread *caller, int id, const struct timer_setting *wanted,
                   bool absolute, struct timer_setting *old);

/* A timer's signal is being taken. Brings its overruns up to date. */
void timer_taken_locked(struct process *process, struct signal_info *info);

/* Removes all but the interval timers. */
void timers_exec_locked(struct process *process);

/* Waits for the thread to end, once runtime->stopping is set. */
void timers_stop(occlum_runtime *runtime);

#endif
