/* The host's terminals. None of these makes one the host's controlling terminal. */
#ifndef PLATFORM_TERMINALS_H
#define PLATFORM_TERMINALS_H

#include "platform/platform.h"

/* The kernel's struct termios, which is shorter than libc's. */
struct modes {
    uint32_t input, output, control, local;
    uint8_t discipline, characters[19];
};

/* Makes a pseudo-terminal and returns its master, or opens the other side of one. */
int platform_terminal_new(int flags);
int platform_terminal_open_slave(int master, int flags);

/* Whether the handle is a terminal, and not a master. */
bool platform_is_terminal(int file);

/* Whether it is the host's controlling terminal, with the host in the background. */
bool platform_terminal_is_lent(int file);

/* These sleep. The second is TCXONC with TCIOFF or TCION, which waits for any writer. */
int platform_terminal_drain(const struct cpu *cpu, int file);
int platform_terminal_throttle(const struct cpu *cpu, int file, int action);

/*
 * An ioctl that never sleeps and acts on nothing but the terminal: TCGETS, TCSETS, TCFLSH, TCXONC
 * for output, TIOCGWINSZ, TIOCSWINSZ, TIOCOUTQ or TIOCSPTLCK. A pointer is to the runtime's own
 * memory.
 */
int platform_terminal_control(int file, unsigned request, uintptr_t argument);

#endif
