/* Times and durations are nanoseconds. These convert them from and to the program's structures. */
#ifndef BASE_TIME_H
#define BASE_TIME_H

#include "platform/platform.h"

#include <sys/time.h>

/* Over a century, and small enough that the sum of two times does not overflow. */
#define LONGEST_SECONDS (INT64_C(1) << 32)

/* These return -1 for a time that Linux finds invalid. */
static inline int64_t from_timespec(struct timespec time)
{
    if (time.tv_sec < 0 || time.tv_nsec < 0 || time.tv_nsec >= SECOND)
        return -1;
    return (time.tv_sec < LONGEST_SECONDS ? time.tv_sec : LONGEST_SECONDS) * SECOND + time.tv_nsec;
}

static inline int64_t from_timeval(struct timeval time)
{
    if (time.tv_usec < 0 || time.tv_usec >= SECOND / 1000)
        return -1;
    return from_timespec((struct timespec){time.tv_sec, time.tv_usec * 1000});
}

static inline struct timespec to_timespec(int64_t time)
{
    return (struct timespec){time / SECOND, time % SECOND};
}

static inline struct timeval to_timeval(int64_t time)
{
    return (struct timeval){time / SECOND, time % SECOND / 1000};
}

/* What is left until a deadline on CLOCK_MONOTONIC: 0 if it has passed, and NEVER for NEVER. */
static inline int64_t time_left(int64_t deadline)
{
    int64_t left = deadline == NEVER ? NEVER : deadline - platform_now(CLOCK_MONOTONIC);
    return left > 0 ? left : 0;
}

#endif
