#include "process/clock.h"
#include "process/identity/kin.h"

/* Linux's encoding: the complement of an ID, above three bits for the kind of clock. */
enum { KIND_BITS = 3, MEASURE = 3, SCHEDULED_TIME = 2, OF_THREAD = 4 };

static int owner_of(int clock)
{
    return (int)(~(unsigned)clock >> KIND_BITS);
}

int clock_resolve(const struct thread *thread, int clock)
{
    int kind = clock & (MEASURE | OF_THREAD);
    if (clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID)
        kind = SCHEDULED_TIME | (clock == CLOCK_THREAD_CPUTIME_ID ? OF_THREAD : 0);
    else if (clock >= 0 || owner_of(clock))
        return clock;
    return ~(kind & OF_THREAD ? thread->tid : thread->process->pid) * (1 << KIND_BITS) | kind;
}

bool clock_is_of(const struct thread *thread, int clock)
{
    return clock < 0 && (clock & OF_THREAD) && owner_of(clock) == thread->tid;
}

bool clock_is_foreign(const struct process *process, int clock)
{
    return clock < 0 && !(clock & OF_THREAD) && owner_of(clock) != process->pid;
}

int64_t clock_read_locked(const struct process *process, int clock, int *rate)
{
    *rate = 1;
    if (clock >= 0 || (clock & MEASURE) == MEASURE)
        return clock_is_wall(clock) ? platform_now(clock) : -EINVAL;
    if (clock & OF_THREAD) {
        const struct thread *thread = thread_find_locked(process, owner_of(clock));
        return thread ? (int64_t)thread_cpu_time(thread) : -EINVAL;
    }
    const struct process *owner = clock_is_foreign(process, clock)
                                      ? process_find_locked(process->runtime, owner_of(clock))
                                      : process;
    if (!owner || !process_may_see_locked(process, owner))
        return -EINVAL;
    *rate += (int)owner->thread_count;
    return (int64_t)process_cpu_time_locked(owner);
}

static int64_t read_with_rate(const struct thread *thread, int clock, int *rate)
{
    runtime_lock(thread->process->runtime);
    int64_t time = clock_read_locked(thread->process, clock_resolve(thread, clock), rate);
    runtime_unlock(thread->process->runtime);
    return time;
}

int64_t clock_read(const struct thread *thread, int clock)
{
    return clock_is_wall(clock) ? platform_now(clock) : read_with_rate(thread, clock, &(int){0});
}

int clock_await(const struct thread *thread, int clock, int64_t time)
{
    for (int rate;;) {
        int64_t now = read_with_rate(thread, clock, &rate);
        if (now < 0 || now >= time)
            return now < 0 ? (int)now : 0;
        int64_t next = platform_now(CLOCK_MONOTONIC) + clock_patience(time - now, rate);
        if (platform_sleep(thread->cpu, CLOCK_MONOTONIC, next))
            return -EINTR;
    }
}
