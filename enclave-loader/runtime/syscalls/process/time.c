/* Clocks, sleeping and timers. */
#include "process/timer.h"
#include "syscalls/calls.h"

#include <sys/times.h>

/* Other IDs could name the clocks of the host's processes and devices. */
static bool is_wall_clock(int clock)
{
    return clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC ||
           (clock >= CLOCK_MONOTONIC_RAW && clock <= CLOCK_BOOTTIME);
}

static int64_t read_clock(const struct call *call, int clock)
{
    if (clock == CLOCK_PROCESS_CPUTIME_ID)
        return (int64_t)process_cpu_time(call->process);
    if (clock == CLOCK_THREAD_CPUTIME_ID)
        return (int64_t)thread_cpu_time(call->thread);
    return is_wall_clock(clock) ? platform_now(clock) : -1;
}

long sys_clock_gettime(struct call *call)
{
    int64_t time = read_clock(call, (int)call->a[0]);
    struct timespec result = to_timespec(time);
    return time < 0 ? -EINVAL : PUT(call->a[1], result);
}

long sys_clock_getres(struct call *call)
{
    if (read_clock(call, (int)call->a[0]) < 0)
        return -EINVAL;
    struct timespec resolution = to_timespec(platform_resolution((int)call->a[0]));
    return call->a[1] ? PUT(call->a[1], resolution) : 0;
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

static long sleep_on(const struct call *call, int clock, bool absolute, uint64_t wanted,
                     uint64_t rest)
{
    struct waiter *waiter = &call->thread->waiter;
    if (clock != CLOCK_REALTIME && clock != CLOCK_MONOTONIC && clock != CLOCK_BOOTTIME)
        return is_wall_clock(clock) ? -EOPNOTSUPP : -EINVAL;
    int64_t time = wanted ? read_timeout(call, wanted) : -EFAULT;
    if (time < 0)
        return time;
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
    struct tms used = {.tms_utime = read_clock(call, CLOCK_PROCESS_CPUTIME_ID) / tick,
                       .tms_cutime = (int64_t)process_children_cpu_time(call->process) / tick};
    return call->a[0] && PUT(call->a[0], used) ? -EFAULT : platform_now(CLOCK_MONOTONIC) / tick;
}

long sys_getrusage(struct call *call)
{
    int who = (int)call->a[0];
    int64_t time = who == RUSAGE_SELF       ? read_clock(call, CLOCK_PROCESS_CPUTIME_ID)
                   : who == RUSAGE_THREAD   ? read_clock(call, CLOCK_THREAD_CPUTIME_ID)
                   : who == RUSAGE_CHILDREN ? (int64_t)process_children_cpu_time(call->process)
                                            : -1;
    struct rusage usage = {.ru_utime = to_timeval(time)};
    return time < 0 ? -EINVAL : PUT(call->a[1], usage);
}

/* ---- Timers ---------------------------------------------------------------------------------- */

long sys_alarm(struct call *call)
{
    struct timer_setting wanted = {0, (unsigned)call->a[0] * SECOND}, old = {0};
    timer_exchange(call->process, REAL_TIMER, &wanted, false, &old);
    return (old.value + SECOND - 1) / SECOND;
}

static long exchange_itimer(const struct call *call, const struct timer_setting *wanted,
                            uint64_t address)
{
    struct timer_setting old;
    if ((int)call->a[0] != ITIMER_REAL)
        return -EINVAL;
    int result = timer_exchange(call->process, REAL_TIMER, wanted, false, &old);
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
    if (!is_wall_clock((int)call->a[0]) ||
        (event.notify != SIGEV_NONE && (event.signal < 1 || event.signal > SIGNALS)))
        return -EINVAL;

    struct timer timer = {.clock = (int)call->a[0],
                          .signal = event.notify == SIGEV_NONE ? 0 : event.signal,
                          .thread = event.notify == SIGEV_THREAD_ID ? event.thread : 0,
                          .value = event.value};
    int id = timer_add(call->process, timer), error = id < 0 ? id : PUT(call->a[2], id);
    if (error && id >= 0)
        timer_remove(call->process, id);
    return error;
}

/* The first argument as an ID, which these calls may not use to reach ITIMER_REAL. */
static int timer_id(const struct call *call)
{
    return (int)call->a[0] == REAL_TIMER ? -1 : (int)call->a[0];
}

static long exchange_timer(const struct call *call, const struct timer_setting *wanted,
                           bool absolute, uint64_t address)
{
    struct timer_setting old;
    int result = timer_exchange(call->process, timer_id(call), wanted, absolute, &old);
    if (result < 0)
        return result;
    struct itimerspec was = {to_timespec(old.interval), to_timespec(old.value)};
    return address ? PUT(address, was) : 0;
}

long sys_timer_settime(struct call *call)
{
    struct itimerspec given;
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
    return timer_exchange(call->process, timer_id(call), NULL, false, &(struct timer_setting){0});
}

long sys_timer_delete(struct call *call)
{
    return timer_remove(call->process, timer_id(call));
}
