#include "base/waiter.h"

int64_t waiter_deadline(struct waiter *waiter, int64_t timeout)
{
    if (timeout == NEVER)
        return NEVER;
    if (!waiter->deadline)
        waiter->deadline = platform_now(CLOCK_MONOTONIC) + timeout;
    return waiter->deadline;
}
