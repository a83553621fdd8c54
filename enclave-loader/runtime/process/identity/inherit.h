/* What a child takes over of its parent's groups, users and signals, and what exec resets. */
#ifndef PROCESS_IDENTITY_INHERIT_H
#define PROCESS_IDENTITY_INHERIT_H

#include "process/thread.h"

/* For a child that has not started. A child that is not `forked` is left as exec would leave it. */
void process_inherit_locked(struct process *child, const struct process *parent, bool forked);

/* Applies posix_spawn's flags for sessions and users, and checks the group that the child has. */
int process_apply_attributes(struct process *child, struct process *parent, int flags);

/* The thread's process is about to run the program at `path`, which `key_id` signed. */
void process_exec_locked(struct thread *thread, const uint8_t key_id[32], const char *path);

/* Names a thread after its program. */
void thread_name_after(struct thread *thread, const char *path);

#endif
