/* The ioctls of a terminal. One that is not here, such as TIOCSTI, never reaches the host. */
#include "terminal/terminal.h"
#include "syscalls/calls.h"

#include <sys/ioctl.h>
#include <termios.h>

static int change(struct terminal_file *file, unsigned request, uintptr_t argument)
{
    return file->terminal->ops->change(file->terminal, file->host.handle, request, argument);
}

static int await_turn(struct terminal_file *file)
{
    return file->is_master ? 0 : terminal_await_turn(file, SIGTTOU);
}

/* A pseudo-terminal never waits for this, so a signal must not make it fail. */
static int drain(const struct call *call, const struct terminal_file *file)
{
    int error = platform_terminal_drain(call->thread->cpu, file->host.handle);
    return (int)host_call_result(file->host.handle, POLLOUT, &call->thread->waiter, error);
}

static int set_modes(const struct call *call, struct terminal_file *file, unsigned request)
{
    struct modes modes;
    int error = await_turn(file);
    if (!error)
        error = GET(modes, call->a[2]);
    if (!error && request != TCSETS)
        error = drain(call, file);
    if (!error && request == TCSETSF && !file->is_master)
        error = change(file, TCFLSH, TCIFLUSH);
    return error ? error : change(file, TCSETS, (uintptr_t)&modes);
}

static int put_result(const struct call *call, int value)
{
    return value < 0 ? value : PUT(call->a[2], value);
}

long terminal_ioctl(const struct call *call)
{
    struct terminal_file *file = as_terminal_file(call->file);
    const unsigned request = (unsigned)call->a[1];
    struct winsize size;
    int value, error;
    switch (file ? request : 0) {
    case TCSETS:
    case TCSETSW:
    case TCSETSF:
        return set_modes(call, file, request);
    case TCSBRK: /* a break would act on the host's line, and means nothing to a pseudo-terminal */
        return (error = await_turn(file)) ? error : drain(call, file);
    case TCFLSH:
    case TCXONC:
        return (error = await_turn(file)) ? error : change(file, request, (unsigned)call->a[2]);
    case TIOCSWINSZ:
        return GET(size, call->a[2]) ? -EFAULT : change(file, request, (uintptr_t)&size);
    case TIOCOUTQ:
        error = platform_terminal_control(file->host.handle, request, (uintptr_t)&value);
        return put_result(call, error ? error : value);
    case TIOCGPGRP:
        return put_result(call, terminal_foreground(file));
    case TIOCSPGRP:
        return GET(value, call->a[2]) ? -EFAULT : terminal_set_foreground(file, value);
    case TIOCGSID:
        return put_result(call, terminal_session(file));
    case TIOCSCTTY:
        return terminal_take(file->terminal, call->process);
    case TIOCNOTTY:
        return terminal_leave(file->terminal);
    case TIOCGPTN:
        return put_result(call, file->is_master ? file->terminal->number : -ENOTTY);
    case TIOCSPTLCK:
        if (!file->is_master)
            return -ENOTTY;
        return GET(value, call->a[2]) ? -EFAULT : change(file, request, (uintptr_t)&value);
    default:
        if (file)
            explain("ioctl %#x is not served on a terminal", request);
        return -ENOTTY;
    }
}
