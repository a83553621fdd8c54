#ifndef PROCESS_EXEC_H
#define PROCESS_EXEC_H

#include "process/start/program.h"

/*
 * For a thread that is out of its domain. All that can fail comes first, so a failure leaves the
 * process as it was. It may set *why.
 */
int process_exec(struct thread *thread, const struct program *program, const char **why);

#endif
