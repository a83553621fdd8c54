/* Clocks, sleeping and timers. One host thread, started on demand, fires all timers. */
#include "syscalls/calls.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/times.h>

/* So that no process can keep the runtime's lock busy. */
#define SHORTEST_INTERVAL 50000

/* Nanoseconds, or -1 if invalid. `unit` is that of the fraction. */
static int64_t to_nanoseconds(int64_t seconds, int64_t fraction, int64_t unit)
{
    if (seconds < 0 || fraction < 0 || fraction >= SECOND / unit)
        return -1;
    return (seconds < LONGEST_SECONDS ? seconds : LONGEST_SECONDS) * SECOND + fraction * unit;
}

static int64_t now(clockid_t clock)
{
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

/* Other IDs could name the clocks of the host's processes and devices. */
static bool is_wall_clock(int clock)
{
    return clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC ||
           (clock >= CLOCK_MONOTONIC_RAW && clock <= CLOCK_BOOTTIME);
}

static int64_t read_clock(const struct call *call, int clock)
{
    const struct thread *thread = call->thread;
    if (clock == CLOCK_PROCESS_CPUTIME_ID)
        return (int64_t)process_cpu_time(call->process);
    if (clock == CLOCK_THREAD_CPUTIME_ID)
        return (int64_t)(platform_cpu_nanoseconds(thread->cpu) - thread->cpu_time_at_start);
    return is_wall_clock(clock) ? now(clock) : -1;
}

long sys_clock_gettime(struct call *call)
{
    int64_t time = read_clock(call, (int)call->a[0]);
    struct timespec result = to_timespec(time);
    return time < 0 ? -EINVAL : PUT(call->a[1], result);
}

long sys_clock_getres(struct call *call)
{
    struct timespec resolution;
    if (read_clock(call, (int)call->a[0]) < 0 || clock_getres((int)call->a[0], &resolution))
        return -EINVAL;
    return call->a[1] ? PUT(call->a[1], resolution) : 0;
}

long sys_gettimeofday(struct call *call)
{
    struct timeval time = to_timeval(now(CLOCK_REALTIME));
    return call->a[0] ? PUT(call->a[0], time) : 0;
}

long sys_time(struct call *call)
{
    long seconds = now(CLOCK_REALTIME) / SECOND;
    return call->a[0] && PUT(call->a[0], seconds) ? -EFAULT : seconds;
}

static long sleep_on(const struct call *call, int clock, int flags, uint64_t wanted, uint64_t left)
{
    struct timespec time;
    if (!is_wall_clock(clock))
        return -EINVAL;
    if (GET(time, wanted))
        return -EFAULT;
    long result = blocking(call, SYS_clock_nanosleep, clock, flags, (long)&time, (long)&time);
    return result == -EINTR && !flags && left && PUT(left, time) ? -EFAULT : result;
}

long sys_clock_nanosleep(struct call *call)
{
    return sleep_on(call, (int)call->a[0], (int)call->a[1] & TIMER_ABSTIME, call->a[2], call->a[3]);
}

long sys_nanosleep(struct call *call)
{
    return sleep_on(call, CLOCK_MONOTONIC, 0, call->a[0], call->a[1]);
}

static int64_t children_cpu_time(struct process *process)
{
    runtime_lock(process->runtime);
    int64_t time = (int64_t)process->children_cpu_time;
    runtime_unlock(process->runtime);
    return time;
}

/* All CPU time counts as user time. */
long sys_times(struct call *call)
{
    const int64_t tick = SECOND / 100;
    struct tms used = {.tms_utime = read_clock(call, CLOCK_PROCESS_CPUTIME_ID) / tick,
                       .tms_cutime = children_cpu_time(call->process) / tick};
    return call->a[0] && PUT(call->a[0], used) ? -EFAULT : now(CLOCK_MONOTONIC) / tick;
}

long sys_getrusage(struct call *call)
{
    int who = (int)call->a[0];
    int64_t time = who == RUSAGE_SELF       ? read_clock(call, CLOCK_PROCESS_CPUTIME_ID)
                   : who == RUSAGE_THREAD   ? read_clock(call, CLOCK_THREAD_CPUTIME_ID)
                   : who == RUSAGE_CHILDREN ? children_cpu_time(call->process)
                                            : -1;
    struct rusage usage = {.ru_utime = to_timeval(time)};
    return time < 0 ? -EINVAL : PUT(call->a[1], usage);
}

/* ---- Timers ---------------------------------------------------------------------------------- */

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
        int64_t time = now(CLOCK_MONOTONIC), next = time + 3600 * SECOND;
        for (struct process *process = runtime->processes; process; process = process->next) {
            for (int i = 0; process->timers && !process->exiting && i < MAX_TIMERS; i++) {
                struct timer *timer = &process->timers[i];
                if (timer->expiry && timer->expiry <= time)
                    fire_locked(process, timer, time);
                if (timer->expiry && timer->expiry < next)
                    next = timer->expiry;
            }
        }
        int64_t soonest = now(CLOCK_MONOTONIC) + SHORTEST_INTERVAL;
        condition_wait(&runtime->timers_changed, &runtime->lock, next > soonest ? next : soonest);
    }
    runtime_unlock(runtime);
    return NULL;
}

void timers_stop(occlum_runtime *runtime)
{
    condition_notify(&runtime->timers_changed);
    if (runtime->has_timer_thread)
        pthread_join(runtime->timer_thread, NULL);
}

/* The new thread inherits a domain thread's mask, so it takes none of the host's signals. */
static bool prepare_timers_locked(struct process *process)
{
    occlum_runtime *runtime = process->runtime;
    if (!process->timers && (process->timers = calloc(MAX_TIMERS, sizeof *process->timers)))
        process->timers[0] = (struct timer){.used = true, .signal = SIGALRM};
    if (!runtime->has_timer_thread)
        runtime->has_timer_thread =
            !pthread_create(&runtime->timer_thread, NULL, run_timers, runtime);
    return process->timers && runtime->has_timer_thread;
}

struct setting {
    int64_t interval, value;
};

/* Reads a timer into *old, and sets it if `wanted` is not NULL. Returns its overruns. */
static long exchange(const struct call *call, int id, const struct setting *wanted, bool absolute,
                     struct setting *old)
{
    struct process *process = call->process;
    if (id < 0 || id >= MAX_TIMERS || (wanted && (wanted->interval < 0 || wanted->value < 0)))
        return -EINVAL;
    runtime_lock(process->runtime);
    long result = !prepare_timers_locked(process) ? -EAGAIN
                  : process->timers[id].used      ? 0
                                                  : -EINVAL;
    if (!result) {
        struct timer *timer = &process->timers[id];
        int64_t time = now(CLOCK_MONOTONIC), left = timer->expiry - time;
        *old = (struct setting){timer->interval, !timer->expiry ? 0 : left > 1000 ? left : 1000};
        result = timer->overruns;
        if (wanted) {
            int64_t delay = wanted->value - (absolute ? now(timer->clock) : 0);
            timer->expiry = wanted->value ? time + (delay > 0 ? delay : 0) : 0;
            timer->interval = wanted->interval;
            condition_notify(&process->runtime->timers_changed);
        }
        if (call->number == SYS_timer_delete)
            *timer = (struct timer){0};
    }
    runtime_unlock(process->runtime);
    return result;
}

long sys_alarm(struct call *call)
{
    struct setting old = {0};
    exchange(call, 0, &(struct setting){0, (unsigned)call->a[0] * SECOND}, false, &old);
    return (old.value + SECOND - 1) / SECOND;
}

/* Only ITIMER_REAL. */
static long exchange_itimer(const struct call *call, const struct setting *wanted, uint64_t address)
{
    struct setting old;
    long result = (int)call->a[0] == ITIMER_REAL ? exchange(call, 0, wanted, false, &old) : -EINVAL;
    if (result < 0)
        return result;
    struct itimerval was = {to_timeval(old.interval), to_timeval(old.value)};
    return address ? PUT(address, was) : 0;
}

long sys_setitimer(struct call *call)
{
    struct itimerval given;
    if (GET(given, call->a[1]))
        return -EFAULT;
    struct setting wanted = {
        to_nanoseconds(given.it_interval.tv_sec, given.it_interval.tv_usec, 1000),
        to_nanoseconds(given.it_value.tv_sec, given.it_value.tv_usec, 1000)};
    return exchange_itimer(call, &wanted, call->a[2]);
}

long sys_getitimer(struct call *call)
{
    return exchange_itimer(call, NULL, call->a[1]);
}

long sys_timer_create(struct call *call)
{
    struct process *process = call->process;
    struct {
        uint64_t value;
        int signal, notify, thread;
    } event = {.signal = SIGALRM, .notify = SIGEV_SIGNAL};
    if (call->a[1] && GET(event, call->a[1]))
        return -EFAULT;
    if (!is_wall_clock((int)call->a[0]) ||
        (event.notify != SIGEV_NONE && (event.signal < 1 || event.signal > SIGNALS)))
        return -EINVAL;

    int id = MAX_TIMERS;
    runtime_lock(process->runtime);
    if (prepare_timers_locked(process))
        for (id = 1; id < MAX_TIMERS && process->timers[id].used;)
            id++;
    int error = id == MAX_TIMERS ? -EAGAIN : PUT(call->a[2], id);
    if (!error)
        process->timers[id] =
            (struct timer){.used = true,
                           .clock = (int)call->a[0],
                           .signal = event.notify == SIGEV_NONE ? 0 : event.signal,
                           .thread = event.notify == SIGEV_THREAD_ID ? event.thread : 0,
                           .value = event.value};
    runtime_unlock(process->runtime);
    return error;
}

static long exchange_timer(const struct call *call, const struct setting *wanted, uint64_t address)
{
    struct setting old;
    int id = (int)call->a[0];
    long result = id ? exchange(call, id, wanted, call->a[1] & TIMER_ABSTIME, &old) : -EINVAL;
    if (result < 0 || call->number == SYS_timer_getoverrun)
        return result;
    struct itimerspec was = {to_timespec(old.interval), to_timespec(old.value)};
    return address ? PUT(address, was) : 0;
}

long sys_timer_settime(struct call *call)
{
    struct itimerspec given;
    if (GET(given, call->a[2]))
        return -EFAULT;
    struct setting wanted = {to_nanoseconds(given.it_interval.tv_sec, given.it_interval.tv_nsec, 1),
                             to_nanoseconds(given.it_value.tv_sec, given.it_value.tv_nsec, 1)};
    return exchange_timer(call, &wanted, call->a[3]);
}

/* Also timer_getoverrun and timer_delete. */
long sys_timer_gettime(struct call *call)
{
    return exchange_timer(call, NULL, call->number == SYS_timer_gettime ? call->a[1] : 0);
}
