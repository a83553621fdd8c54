/* Where threads run, and how they hand over to each other. platform.h states the conventions. */
#ifndef PLATFORM_SCHEDULING_H
#define PLATFORM_SCHEDULING_H

#include "platform/platform.h"

struct processors {
    uint64_t bits[16];
};

/* Those that the host lets domains use. Returns how many bytes of the set the host looks at. */
int platform_processors(struct processors *set);

/* Keeps a CPU to some of those, or with an empty set to all. A CPU may come with another's. */
int platform_pin(const struct cpu *cpu, const struct processors *set);

/* Returns once every running thread of every domain has passed a memory barrier. */
int platform_barrier(void);

/* Sets a robust futex's word to "its owner died", in one step, and wakes all that sleep on it. */
void platform_futex_abandon(void *word);

#endif
