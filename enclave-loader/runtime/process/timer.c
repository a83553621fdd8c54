#include "process/timer.h"
#include "process/clock.h"
#include "process/signals/pending.h"

#include <limits.h>
#include <stdlib.h>

/* So that no process can keep the runtime's lock busy. */
#define SHORTEST_REST 50000
enum { MAX_CPU_TIMERS = 16 }; /* to read their clocks takes a host call for each thread */

static int counted_on(const struct timer *timer)
{
    return clock_is_wall(timer->clock) ? CLOCK_MONOTONIC : timer->clock;
}

static int capped(int64_t count)
{
    return count < INT_MAX ? (int)count : INT_MAX;
}

/* Moves a timer that is due past this time, and returns how often it has expired. */
static int64_t advance(struct timer *timer, int64_t time)
{
    int64_t count = timer->interval ? (time - timer->expiry) / timer->interval + 1 : 1;
    timer->expiry = timer->interval ? timer->expiry + count * timer->interval : 0;
    return count;
}

static void fire_locked(struct process *process, struct timer *timer, int64_t time)
{
    int64_t missed = advance(timer, time) - 1;
    struct thread *thread = timer->thread ? thread_find_locked(process, timer->thread) : NULL;
    int id = (int)(timer - process->timers);
    if (!timer->signal || (timer->thread && !thread))
        return;
    struct signal_info *waiting =
        pending_of_timer(thread ? &thread->pending : &process->pending, timer->signal, id);
    if (id < INTERVAL_TIMERS)
        signal_from_runtime_locked(process, timer->signal);
    else if (waiting)
        waiting->uid = capped(waiting->uid + missed + 1);
    else
        signal_send_locked(process, thread,
                           (struct signal_info){.signal = timer->signal,
                                                .code = SI_TIMER,
                                                .id = id,
                                                .uid = capped(missed),
                                                .value = timer->value});
}

/* Fires an armed timer if it is due, and returns how long it can then be left alone. */
static int64_t tend_locked(struct process *process, struct timer *timer)
{
    int rate;
    int64_t time = clock_read_locked(process, counted_on(timer), &rate);
    if (time < 0) /* the thread whose time it counted is gone */
        timer->expiry = 0;
    else if (timer->expiry <= time)
        fire_locked(process, timer, time);
    if (!timer->expiry)
        return NEVER;
    int64_t left = timer->expiry - time;
    if (clock_is_wall(timer->clock))
        return left;
    return clock_patience(left < SECOND / 10 ? left : SECOND / 10, rate); /* it may gain threads */
}

static void *run_timers(void *argument)
{
    occlum_runtime *runtime = argument;
    runtime_lock(runtime);
    while (!runtime->stopping) {
        int64_t start = platform_now(CLOCK_MONOTONIC), rest = 3600 * SECOND;
        uint64_t work = (uint64_t)platform_now(CLOCK_THREAD_CPUTIME_ID);
        for (struct process *process = runtime->processes; process; process = process->next) {
            for (int i = 0; i < process->timer_count && !process->exiting; i++) {
                struct timer *timer = &process->timers[i];
                int64_t left = timer->expiry ? tend_locked(process, timer) : NEVER;
                rest = left < rest ? left : rest;
            }
        }
        work = (uint64_t)platform_now(CLOCK_THREAD_CPUTIME_ID) - work;
        int64_t soonest = platform_now(CLOCK_MONOTONIC) + (int64_t)work + SHORTEST_REST;
        int64_t next = start + rest > soonest ? start + rest : soonest;
        for (; platform_now(CLOCK_MONOTONIC) < next && !runtime->stopping; next = soonest)
            condition_wait(&runtime->timers_changed, &runtime->lock, next);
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

/* All CPU time counts as user time, so ITIMER_VIRTUAL and ITIMER_PROF have one clock. */
static bool prepare_timers_locked(const struct thread *caller)
{
    struct process *process = caller->process;
    occlum_runtime *runtime = process->runtime;
    if (!process->timers && (process->timers = calloc(MAX_TIMERS, sizeof *process->timers))) {
        static const int signals[INTERVAL_TIMERS] = {SIGALRM, SIGVTALRM, SIGPROF};
        int cpu_time = clock_resolve(caller, CLOCK_PROCESS_CPUTIME_ID);
        for (int i = 0; i < INTERVAL_TIMERS; i++)
            process->timers[i] = (struct timer){
                .used = true, .clock = i ? cpu_time : CLOCK_MONOTONIC, .signal = signals[i]};
        process->timer_count = INTERVAL_TIMERS;
    }
    if (!runtime->has_timer_thread)
        runtime->has_timer_thread =
            platform_thread_start(&runtime->timer_thread, run_timers, runtime);
    return process->timers && runtime->has_timer_thread;
}

static int check_locked(const struct thread *caller, int id)
{
    if (id < 0 || id >= MAX_TIMERS)
        return -EINVAL;
    if (!prepare_timers_locked(caller))
        return -EAGAIN;
    return caller->process->timers[id].used ? 0 : -EINVAL;
}

static int add_locked(const struct thread *caller, struct timer timer)
{
    struct process *process = caller->process;
    if (clock_is_foreign(process, timer.clock) ||
        clock_read_locked(process, timer.clock, &(int){0}) < 0 ||
        (timer.thread && !thread_find_locked(process, timer.thread)))
        return -EINVAL;
    int cpu_timers = 0;
    for (int i = INTERVAL_TIMERS; i < process->timer_count; i++)
        cpu_timers += !clock_is_wall(process->timers[i].clock);
    if (!clock_is_wall(timer.clock) && cpu_timers == MAX_CPU_TIMERS)
        return -EAGAIN;
    int id = prepare_timers_locked(caller) ? 0 : MAX_TIMERS;
    while (id < MAX_TIMERS && process->timers[id].used)
        id++;
    if (id == MAX_TIMERS)
        return -EAGAIN;
    timer.used = true;
    timer.value = timer.value_is_id ? (uint64_t)id : timer.value;
    process->timers[id] = timer;
    process->timer_count += id == process->timer_count;
    return id;
}

int timer_add(const struct thread *caller, struct timer timer)
{
    runtime_lock(caller->process->runtime);
    int id = add_locked(caller, timer);
    runtime_unlock(caller->process->runtime);
    return id;
}

int timer_remove(const struct thread *caller, int id)
{
    runtime_lock(caller->process->runtime);
    int error = check_locked(caller, id);
    if (!error)
        caller->process->timers[id] = (struct timer){0};
    runtime_unlock(caller->process->runtime);
    return error;
}

void timers_exec_locked(struct process *process)
{
    while (process->timer_count > INTERVAL_TIMERS)
        process->timers[--process->timer_count] = (struct timer){0};
}

void timer_taken_locked(struct process *process, struct signal_info *info)
{
    if (info->id < INTERVAL_TIMERS || info->id >= process->timer_count)
        return;
    struct timer *timer = &process->timers[info->id];
    int64_t time = timer->interval ? clock_read_locked(process, counted_on(timer), &(int){0}) : -1;
    if (timer->expiry && timer->expiry <= time) /* the timers' thread is late */
        info->uid = capped(info->uid + advance(timer, time));
    timer->overruns = info->uid;
}

static int exchange_locked(struct process *process, struct timer *timer,
                           const struct timer_setting *wanted, bool absolute,
                           struct timer_setting *old)
{
    int64_t time = clock_read_locked(process, counted_on(timer), &(int){0});
    int64_t left = timer->expiry - time;
    old->interval = timer->interval;
    old->value = !timer->expiry || time < 0 ? 0 : left > 1000 ? left : 1000;
    if (!wanted)
        return timer->overruns;
    if (time < 0)
        return -ESRCH;
    int64_t shown = counted_on(timer) == timer->clock ? time : platform_now(timer->clock);
    int64_t expiry = time + (wanted->value - (absolute ? shown : 0));
    timer->expiry = !wanted->value ? 0 : expiry > 0 ? expiry : 1;
    timer->interval = wanted->value ? wanted->interval : 0;
    timer->overruns = 0;
    if (timer->expiry && timer->expiry <= time)
        fire_locked(process, timer, time);
    condition_notify(&process->runtime->timers_changed);
    return 0;
}

int timer_exchange(const struct thread *caller, int id, const struct timer_setting *wanted,
                   bool absolute, struct timer_setting *old)
{
    struct process *process = caller->process;
    if (wanted && (wanted->interval < 0 || wanted->value < 0))
        return -EINVAL;
    runtime_lock(process->runtime);
    int result = check_locked(caller, id);
    if (!result)
        result = exchange_locked(process, &process->timers[id], wanted, absolute, old);
    runtime_unlock(process->runtime);
    return result;
}
