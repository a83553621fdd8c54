/* Clocks, sleeping and timers. */
#include "process/clock.h"
#include "process/timer.h"
#include "syscalls/calls.h"

#include <sys/times.h>

long sys_clock_gettime(struct call *call)
{
    int64_t time = clock_read(call->thread, (int)call->a[0]);
    struct timespec result = to_timespec(time);
    return time < 0 ? -EINVAL : PUT(call->a[1], result);
}

long sys_clock_getres(struct call *call)
{
    int clock = (int)call->a[0];
    if (clock_read(call->thread, clock) < 0)
        return -EINVAL;
    struct timespec resolution =
        to_timespec(platform_resolution(clock_is_wall(clock) ? clock : CLOCK_THREAD_CPUTIME_ID));
    return call->a[1] ? PUT(call->a[1], resolution) : 0;
}

/* The clocks are the host's, so this fails as it would for a user without the right. */
long sys_clock_settime(struct call *call)
{
    int clock = (int)call->a[0];
    if (clock != CLOCK_REALTIME && (clock >= 0 || clock_read(call->thread, clock) < 0))
        return -EINVAL;
    int64_t time = call->a[1] ? read_timeout(call, call->a[1]) : -EFAULT;
    return time < 0 ? time : -EPERM;
}

long sys_gettimeofday(struct call *call)
{
    struct timeval time = to_timeval(platform_now(CLOCK_REALTIME));
    const struct timezone zone = {0};
    if (call->a[0] && PUT(call->a[0], time))
        return -EFAULT;
    return call->a[1] ? PUT(call->a[1], zone) : 0;
}

long sys_time(struct call *call)
{
    long seconds = platform_now(CLOCK_REALTIME) / SECOND;
    return call->a[0] && PUT(call->a[0], seconds) ? -EFAULT : seconds;
}

static long sleep_on_cpu_time(const struct call *call, int clock, bool absolute, int64_t time,
                              uint64_t rest)
{
    struct waiter *waiter = &call->thread->waiter;
    int64_t now = clock_read(call->thread, clock);
    if (now < 0 || clock_is_of(call->thread, clock_resolve(call->thread, clock)))
        return -EINVAL;
    if (!waiter->deadline) /* which lasts if the call starts again */
        waiter->deadline = absolute ? time : now + time;
    int result = clock_await(call->thread, clock, waiter->deadline);
    now = clock_read(call->thread, clock);
    struct timespec left = to_timespec(now < waiter->deadline ? waiter->deadline - now : 0);
    return result == -EINTR && !absolute && rest && PUT(rest, left) ? -EFAULT : result;
}

static long sleep_on(const struct call *call, int clock, bool absolute, uint64_t wanted,
                     uint64_t rest)
{
    struct waiter *waiter = &call->thread->waiter;
    if (clock >= CLOCK_THREAD_CPUTIME_ID && clock <= CLOCK_MONOTONIC_COARSE)
        return -EOPNOTSUPP;
    int64_t time = wanted ? read_timeout(call, wanted) : -EFAULT;
    if (time < 0)
        return time;
    if (!clock_is_wall(clock))
        return sleep_on_cpu_time(call, clock, absolute, time, rest);
    if (absolute)
        return platform_sleep(waiter->cpu, clock, time);

    int64_t deadline = waiter_deadline(waiter, time);
    int result = platform_sleep(waiter->cpu, CLOCK_MONOTONIC, deadline);
    struct timespec left = to_timespec(time_left(deadline));
    return result == -EINTR && rest && PUT(rest, left) ? -EFAULT : result;
}

long sys_clock_nanosleep(struct call *call)
{
    return sleep_on(call, (int)call->a[0], (int)call->a[1] & TIMER_ABSTIME, call->a[2], call->a[3]);
}

long sys_nanosleep(struct call *call)
{
    return sleep_on(call, CLOCK_MONOTONIC, false, call->a[0], call->a[1]);
}

/* All CPU time counts as user time. */
long sys_times(struct call *call)
{
    const int64_t tick = SECOND / 100;
    struct tms used = {.tms_utime = clock_read(call->thread, CLOCK_PROCESS_CPUTIME_ID) / tick,
                       .tms_cutime = (int64_t)process_children_cpu_time(call->process) / tick};
    return call->a[0] && PUT(call->a[0], used) ? -EFAULT : platform_now(CLOCK_MONOTONIC) / tick;
}

long sys_getrusage(struct call *call)
{
    int who = (int)call->a[0];
    int64_t time = who == RUSAGE_SELF       ? clock_read(call->thread, CLOCK_PROCESS_CPUTIME_ID)
                   : who == RUSAGE_THREAD   ? clock_read(call->thread, CLOCK_THREAD_CPUTIME_ID)
                   : who == RUSAGE_CHILDREN ? (int64_t)process_children_cpu_time(call->process)
                                            : -1;
    struct rusage usage = {.ru_utime = to_timeval(time)};
    return time < 0 ? -EINVAL : PUT(call->a[1], usage);
}

/* ---- Timers ---------------------------------------------------------------------------------- */

long sys_alarm(struct call *call)
{
    struct timer_setting wanted = {0, (unsigned)call->a[0] * SECOND}, old = {0};
    timer_exchange(call->thread, ITIMER_REAL, &wanted, false, &old);
    return old.value && old.value < SECOND ? 1 : (old.value + SECOND / 2) / SECOND;
}

static long exchange_itimer(const struct call *call, const struct timer_setting *wanted,
                            uint64_t address)
{
    struct timer_setting old;
    if ((unsigned)call->a[0] >= INTERVAL_TIMERS)
        return -EINVAL;
    int result = timer_exchange(call->thread, (int)call->a[0], wanted, false, &old);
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
    struct timer_setting wanted = {from_timeval(given.it_interval), from_timeval(given.it_value)};
    return exchange_itimer(call, &wanted, call->a[2]);
}

long sys_getitimer(struct call *call)
{
    return call->a[1] ? exchange_itimer(call, NULL, call->a[1]) : -EFAULT;
}

long sys_timer_create(struct call *call)
{
    struct {
        uint64_t value;
        int signal, notify, thread;
    } event = {.signal = SIGALRM, .notify = SIGEV_SIGNAL};
    if (call->a[1] && GET(event, call->a[1]))
        return -EFAULT;
    if (((unsigned)event.notify > SIGEV_THREAD && event.notify != SIGEV_THREAD_ID) ||
        (event.notify == SIGEV_THREAD_ID && !event.thread) ||
        (event.notify != SIGEV_NONE && (event.signal < 1 || event.signal > SIGNALS)))
        return -EINVAL;

    struct timer timer = {.clock = clock_resolve(call->thread, (int)call->a[0]),
                          .value_is_id = !call->a[1],
                          .signal = event.notify == SIGEV_NONE ? 0 : event.signal,
                          .thread = event.notify == SIGEV_THREAD_ID ? event.thread : 0,
                          .value = event.value};
    int id = timer_add(call->thread, timer), error = id < 0 ? id : PUT(call->a[2], id);
    if (error && id >= 0)
        timer_remove(call->thread, id);
    return error;
}

/* The first argument as an ID, which these calls may not use to reach an interval timer. */
static int timer_id(const struct call *call)
{
    return (int)call->a[0] < INTERVAL_TIMERS ? -1 : (int)call->a[0];
}

static long exchange_timer(const struct call *call, const struct timer_setting *wanted,
                           bool absolute, uint64_t address)
{
    struct timer_setting old;
    int result = timer_exchange(call->thread, timer_id(call), wanted, absolute, &old);
    if (result < 0)
        return result;
    struct itimerspec was = {to_timespec(old.interval), to_timespec(old.value)};
    return address ? PUT(address, was) : 0;
}

long sys_timer_settime(struct call *call)
{
    struct itimerspec given;
    if (!call->a[2])
        return -EINVAL;
    if (GET(given, call->a[2]))
        return -EFAULT;
    struct timer_setting wanted = {from_timespec(given.it_interval), from_timespec(given.it_value)};
    return exchange_timer(call, &wanted, call->a[1] & TIMER_ABSTIME, call->a[3]);
}

long sys_timer_gettime(struct call *call)
{
    return call->a[1] ? exchange_timer(call, NULL, false, call->a[1]) : -EFAULT;
}

long sys_timer_getoverrun(struct call *call)
{
    return timer_exchange(call->thread, timer_id(call), NULL, false, &(struct timer_setting){0});
}

long sys_timer_delete(struct call *call)
{
    return timer_remove(call->thread, timer_id(call));
}
