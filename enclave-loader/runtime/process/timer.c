#include "process/timer.h"
#include "process/thread.h"

#include <limits.h>
#include <stdlib.h>

/* So that no process can keep the runtime's lock busy. */
#define SHORTEST_INTERVAL 50000

static void fire_locked(struct process *process, struct timer *timer, int64_t time)
{
    int64_t missed = timer->interval ? (time - timer->expiry) / timer->interval : 0;
    timer->expiry = timer->interval ? timer->expiry + (missed + 1) * timer->interval : 0;
    timer->overruns = missed < INT_MAX ? (int)missed : INT_MAX;
    struct thread *thread = timer->thread ? thread_find_locked(process, timer->thread) : NULL;
    int id = (int)(timer - process->timers);
    if (timer->signal && (thread || !timer->thread))
        signal_send_locked(process, thread,
                           (struct signal_info){.signal = timer->signal,
                                                .code = id ? SI_TIMER : SI_KERNEL,
                                                .id = id,
                                                .uid = timer->overruns,
                                                .value = timer->value});
}

static void *run_timers(void *argument)
{
    occlum_runtime *runtime = argument;
    runtime_lock(runtime);
    while (!runtime->stopping) {
        int64_t time = platform_now(CLOCK_MONOTONIC), next = time + 3600 * SECOND;
        for (struct process *process = runtime->processes; process; process = process->next) {
            for (int i = 0; process->timers && !process->exiting && i < MAX_TIMERS; i++) {
                struct timer *timer = &process->timers[i];
                if (timer->expiry && timer->expiry <= time)
                    fire_locked(process, timer, time);
                if (timer->expiry && timer->expiry < next)
                    next = timer->expiry;
            }
        }
        int64_t soonest = platform_now(CLOCK_MONOTONIC) + SHORTEST_INTERVAL;
        condition_wait(&runtime->timers_changed, &runtime->lock, next > soonest ? next : soonest);
    }
    runtime_unlock(runtime);
    return NULL;
}

void timers_stop(occlum_runtime *runtime)
{
    condition_notify(&runtime->timers_changed);
    if (runtime->has_timer_thread)
        platform_thread_join(runtime->timer_thread);
}

static bool prepare_timers_locked(struct process *process)
{
    occlum_runtime *runtime = process->runtime;
    if (!process->timers && (process->timers = calloc(MAX_TIMERS, sizeof *process->timers)))
        process->timers[REAL_TIMER] = (struct timer){.used = true, .signal = SIGALRM};
    if (!runtime->has_timer_thread)
        runtime->has_timer_thread =
            platform_thread_start(&runtime->timer_thread, run_timers, runtime);
    return process->timers && runtime->has_timer_thread;
}

static int check_locked(struct process *process, int id)
{
    if (id < 0 || id >= MAX_TIMERS)
        return -EINVAL;
    return !prepare_timers_locked(process) ? -EAGAIN : process->timers[id].used ? 0 : -EINVAL;
}

int timer_add(struct process *process, struct timer timer)
{
    runtime_lock(process->runtime);
    int id = prepare_timers_locked(process) ? 0 : MAX_TIMERS;
    while (id < MAX_TIMERS && process->timers[id].used)
        id++;
    timer.used = true;
    if (id < MAX_TIMERS)
        process->timers[id] = timer;
    runtime_unlock(process->runtime);
    return id < MAX_TIMERS ? id : -EAGAIN;
}

int timer_remove(struct process *process, int id)
{
    runtime_lock(process->runtime);
    int error = check_locked(process, id);
    if (!error)
        process->timers[id] = (struct timer){0};
    runtime_unlock(process->runtime);
    return error;
}

int timer_exchange(struct process *process, int id, const struct timer_setting *wanted,
                   bool absolute, struct timer_setting *old)
{
    if (wanted && (wanted->interval < 0 || wanted->value < 0))
        return -EINVAL;
    runtime_lock(process->runtime);
    int result = check_locked(process, id);
    if (!result) {
        struct timer *timer = &process->timers[id];
        int64_t time = platform_now(CLOCK_MONOTONIC), left = timer->expiry - time;
        old->interval = timer->interval;
        old->value = !timer->expiry ? 0 : left > 1000 ? left : 1000;
        result = timer->overruns;
        if (wanted) {
            int64_t delay = wanted->value - (absolute ? platform_now(timer->clock) : 0);
            timer->expiry = wanted->value ? time + (delay > 0 ? delay : 0) : 0;
            timer->interval = wanted->interval;
            condition_notify(&process->runtime->timers_changed);
        }
    }
    runtime_unlock(process->runtime);
    return result;
}
