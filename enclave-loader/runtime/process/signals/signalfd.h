/* A file from which a process reads its own signals, whichever process made the file. */
#ifndef PROCESS_SIGNALS_SIGNALFD_H
#define PROCESS_SIGNALS_SIGNALFD_H

#include "process/process.h"

int signalfd_new(struct file **file, struct process *process, uint64_t set, int flags);

/* Its readiness is the caller's own, and ends with the caller, so nothing may keep that handle. */
bool is_signalfd(const struct file *file);

/* Gives -EINVAL for another kind of file. */
int signalfd_change(struct file *file, uint64_t set);

/* Call this when what is pending for the process or one of its threads has changed. */
void signalfd_update_locked(const struct process *process);

void signalfd_forget_locked(struct process *process);

#endif
