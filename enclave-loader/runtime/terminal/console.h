/* The host's terminal, as the controlling terminal of a job. */
#ifndef TERMINAL_CONSOLE_H
#define TERMINAL_CONSOLE_H

#include "process/process.h"

/*
 * For a first process that has not started: if its standard input is a terminal, makes that its
 * console, on its standard output and error too where they are the same. *console may stay NULL.
 */
int console_new(struct console **console, struct process *process);

/* Gives the host its modes back, and later the job its own. All of these accept NULL. */
void console_suspend(struct console *console);
void console_resume(struct console *console);

/* Gives the host its modes back for good. */
void console_release(struct console *console);

/* Holds the console of a first process, until it is suspended or resumed. */
struct console *console_hold_locked(const struct process *process);

#endif
