/* A thread of a domain as the lower layers see it: something that sleeps until it is interrupted. */
#ifndef BASE_WAITER_H
#define BASE_WAITER_H

#include "platform/platform.h"

struct waiter {
    struct cpu *cpu;  /* for the platform's calls that block */
    int64_t deadline; /* of the present system call, or 0 */
    bool was_ready;   /* that call gave -EINTR but would not have slept, so it must start again */
};

/* Whether the thread has a signal to look at or must end, so that its call should give -EINTR. */
static inline bool waiter_interrupted(const struct waiter *waiter)
{
    return waiter->cpu->attention;
}

/*
 * The time on CLOCK_MONOTONIC at which the present call's timeout ends. NEVER gives NEVER.
 *
 * A call that returns -EINTR starts again if the program saw no signal, and is then given the same
 * answer. If a handler runs, a call that took a deadline fails with EINTR even under SA_RESTART,
 * as on Linux.
 */
int64_t waiter_deadline(struct waiter *waiter, int64_t timeout);

#endif
