/* Starting a process. Between process_new or process_new_child and process_start, give it files. */
#ifndef PROCESS_SPAWN_H
#define PROCESS_SPAWN_H

#include "process/start/program.h"

/* It ignores the signals that the parent ignores, but for `defaults`. Group 0 is a new one. */
enum { PARENTS_GROUP = -1 };
struct process *process_new_child(struct process *parent, uint64_t defaults, int group);

/* Returns the new process's ID, or discards it and returns a negative errno. May set *why. */
int process_start(struct process *process, struct process *parent, const struct program *program,
                  uint64_t mask, const char **why);

/*
 * Its last steps, for a process that has been charged a task. The first returns the ID, and leaves
 * the thread to be started. The second undoes all, and takes a NULL thread too.
 */
int process_publish_locked(struct thread *thread, struct process *parent);
void process_abandon(struct process *process, struct thread *thread);

#endif
