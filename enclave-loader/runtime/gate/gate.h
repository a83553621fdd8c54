/* The gate, once the platform has reached the host's stack: the loader's duty 7. */
#ifndef GATE_GATE_H
#define GATE_GATE_H

#include "platform/platform.h"

/* Serves the call in the registers of the CPU, whose owner is a struct thread. */
void gate(struct cpu *cpu);

#endif
