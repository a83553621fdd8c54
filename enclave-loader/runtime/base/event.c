#include "base/event.h"

#include <errno.h>
#include <limits.h>

enum { SPIN_MICROSECONDS = 30 };

void event_notify(struct event *event)
{
    uint32_t old = event->sequence;
    atomic_store_explicit(&event->notifier, platform_processor() + 1, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&event->sequence, &old, (old + 2) & ~1u)) {}
    if (old & 1)
        platform_futex_wake((struct futex){&event->sequence, false}, INT_MAX, FUTEX_ANY);
}

int event_wait_until(struct event *event, uint32_t sequence, const struct waiter *waiter, int clock,
                     int64_t deadline)
{
    if (waiter_interrupted(waiter))
        return -EINTR;
    bool elsewhere = event->notifier != platform_processor() + 1;
    if ((elsewhere && platform_spin(&event->sequence, sequence, SPIN_MICROSECONDS)) ||
        !atomic_compare_exchange_strong(&event->sequence, &(uint32_t){sequence}, sequence | 1))
        return 0;
    int result = platform_futex_wait(waiter->cpu, (struct futex){&event->sequence, false},
                                     sequence | 1, FUTEX_ANY, clock, deadline);
    return result == -EAGAIN ? 0 : result;
}
