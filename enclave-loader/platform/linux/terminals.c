/* Terminals. The line discipline is the kernel's. */
#include "platform/terminals.h"
#include "platform/linux/linux.h"

#include <sys/ioctl.h>

int platform_terminal_new(int flags)
{
    return (int)host(open("/dev/ptmx", flags | O_NOCTTY | O_CLOEXEC));
}

int platform_terminal_open_slave(int master, int flags)
{
    return (int)host(ioctl(master, TIOCGPTPEER, flags | O_NOCTTY | O_CLOEXEC));
}

bool platform_is_terminal(int file)
{
    return isatty(file) && ioctl(file, TIOCGPTN, &(unsigned){0});
}

bool platform_terminal_is_lent(int file)
{
    pid_t foreground = tcgetpgrp(file);
    return foreground >= 0 && foreground != getpgrp();
}

int platform_terminal_drain(const struct cpu *cpu, int file)
{
    return (int)host_call(cpu, SYS_ioctl, file, TCSBRK, 1, 0);
}

int platform_terminal_throttle(const struct cpu *cpu, int file, int action)
{
    return (int)host_call(cpu, SYS_ioctl, file, TCXONC, action, 0);
}

int platform_terminal_control(int file, unsigned request, uintptr_t argument)
{
    switch (request) {
    case TCGETS:
    case TCSETS:
    case TCFLSH:
    case TCXONC:
    case TIOCGWINSZ:
    case TIOCSWINSZ:
    case TIOCOUTQ:
    case TIOCSPTLCK:
        return (int)host(ioctl(file, request, argument));
    default:
        return -ENOTTY;
    }
}
