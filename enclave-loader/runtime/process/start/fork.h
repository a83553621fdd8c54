/* fork and vfork. The caller is out of its domain, and its context is that of the gate's return. */
#ifndef PROCESS_FORK_H
#define PROCESS_FORK_H

#include "process/thread.h"

struct fork {
    uint64_t flags; /* CLONE_*: VFORK, which brings VM, and those that use the two pointers */
    uint64_t parent_tid, child_tid;
    uint64_t stack, control_owner; /* the program's pointers, or 0 for the caller's stacks */
};

/* Returns the child's ID. With CLONE_VFORK it first waits until the child has left the domain. */
int process_fork(struct thread *caller, const struct fork *fork);

/* For a process that leaves its domain, once its thread has no FS base. It wakes its lender. */
void vfork_release_locked(struct process *process);

#endif
