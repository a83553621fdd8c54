/* Stopping and continuing. Each thread stops by itself, on its way back into the domain. */
#ifndef PROCESS_SIGNALS_STOP_H
#define PROCESS_SIGNALS_STOP_H

#include "process/thread.h"

#define STOP_SIGNALS                                                                               \
    (SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

/* The default action of those. */
void stop_begin_locked(struct process *process, int signal);

/* What SIGCONT does at once, whatever its action. */
void stop_end_locked(struct process *process);

/* Tells the parent once every thread has stopped, and hurries those that have not. */
void stop_check_locked(struct process *process);

/* Sleeps, without the lock, until the thread is kicked. It leaves attention raised. */
void stop_thread_locked(struct thread *thread);

#endif
