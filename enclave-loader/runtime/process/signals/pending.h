/* The signals that wait for a thread or for a process. The runtime's lock guards them. */
#ifndef PROCESS_SIGNALS_PENDING_H
#define PROCESS_SIGNALS_PENDING_H

#include "process/signal.h"

/* How many a process may have behind the first of each number. Each is charged as memory. */
enum { MAX_QUEUED_SIGNALS = 1024 };

/* Puts a signal behind any others of its number. Returns 0 or -EAGAIN. */
int pending_add(struct process *process, struct pending *pending, struct signal_info info);

/* Takes the oldest of the lowest number in the set, of which there must be one. */
struct signal_info pending_take(struct process *process, struct pending *pending, uint64_t set);

void pending_drop(struct process *process, struct pending *pending, uint64_t set);

/* The signal of this timer, if it is still waiting. */
struct signal_info *pending_of_timer(struct pending *pending, int signal, int timer);

#endif
