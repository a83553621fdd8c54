/*
 * What one process may do to another.
 *
 * A family is a process that was started or spawned, with all that it forks, for as long as they
 * run programs of its key. They are one program, and rule each other and all their descendants.
 * Others of the same job and key are acquaintances, who can notify but not end or stop each other.
 */
#ifndef PROCESS_IDENTITY_KIN_H
#define PROCESS_IDENTITY_KIN_H

#include <stdbool.h>

struct process;

bool process_rules_locked(const struct process *ruler, const struct process *target);

/* Whether the target is ruled, or an acquaintance. Any other is a stranger. */
bool process_may_see_locked(const struct process *viewer, const struct process *target);

/* Signal 0 asks only whether the target may be addressed. */
bool process_may_signal_locked(const struct process *sender, const struct process *target,
                               int signal);

#endif
