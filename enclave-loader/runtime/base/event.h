/* Something to wait for. Read `sequence`, then test the condition, then wait. */
#ifndef BASE_EVENT_H
#define BASE_EVENT_H

#include "base/waiter.h"

struct event {
    _Atomic uint32_t sequence; /* twice the number of notifications, plus 1 if someone sleeps */
    _Atomic int notifier; /* one more than the last one's processor */
};

void event_notify(struct event *event);

/* Returns 0, -EINTR or -ETIMEDOUT. The clock is CLOCK_MONOTONIC or CLOCK_REALTIME. */
int event_wait_until(struct event *event, uint32_t sequence, const struct waiter *waiter, int clock,
                     int64_t deadline);

static inline int event_wait(struct event *event, uint32_t sequence, const struct waiter *waiter)
{
    return event_wait_until(event, sequence, waiter, CLOCK_MONOTONIC, NEVER);
}

#endif
