/* What exec asks of a process's other threads. */
#ifndef PROCESS_SIBLINGS_H
#define PROCESS_SIBLINGS_H

#include "process/thread.h"

/* Waits until the thread is the only one. Returns false if it must end itself instead. */
bool siblings_end(struct thread *thread);

#endif
