/*
 * Stopping every thread of a domain, whichever process it belongs to.
 *
 * A thread is inside from one stop_cross to the next. It leaves at the gate, by a fault that ends
 * the process if it was in a guard, or by a kick, which first steps it past any guard. So once all
 * are outside, none is in a guard. One that is inside may take a lock, but waits for nothing else.
 */
#ifndef DOMAIN_STOP_H
#define DOMAIN_STOP_H

#include "platform/platform.h"

struct runner {
    struct cpu *cpu;
    _Atomic bool inside;
    struct runner *next;
};

/* It starts as zeros. */
struct stop {
    _Atomic uint32_t parties; /* the runners, and one more once the domain is live */
    _Atomic uint32_t stopping, arrivals;
    struct mutex lock; /* guards the rest, and writes to those two */
    struct condition changed;
    struct runner *runners;
    uint32_t tickets, turn; /* stops come one at a time, in order */
    int waiting;            /* to enter. They all do so before the next stop begins. */
};

/* For a runner that is outside. */
void stop_join(struct stop *stop, struct runner *runner, struct cpu *cpu);
void stop_part(struct stop *stop, struct runner *runner);

/*
 * Between these two no thread is inside. One that is in a system call is left in it, so no call
 * comes back early. The caller of the first holds no lock, and is outside or is no runner.
 */
void stop_all(struct stop *stop);
void stop_resume(struct stop *stop);

/* A lone runner may stay inside during its calls: only it could bring in another party. */
static inline bool stop_possible(const struct stop *stop)
{
    return stop->parties > 1;
}

void stop_arrive(struct stop *stop, struct runner *runner, bool enters);

/* A runner that stop_all sees inside will see `stopping` when it next crosses, either way. */
static inline void stop_cross(struct stop *stop, struct runner *runner, bool enters)
{
    runner->inside = enters;
    if (stop->stopping || (runner->cpu->attention & NUDGED))
        stop_arrive(stop, runner, enters);
}

#endif
