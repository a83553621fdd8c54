/* The command stands in for its program: it takes the program's signals, and stops when it does. */
#ifndef COMMAND_FOREGROUND_H
#define COMMAND_FOREGROUND_H

#include "occlum_runtime.h"

/* Holds signals back. Call it before the program starts. */
void foreground_prepare(void);

/* Passes them on until the program ends. Returns as occlum_wait does. */
int foreground_wait(occlum_runtime *runtime, int pid, int *status);

#endif
