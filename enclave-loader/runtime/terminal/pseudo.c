/* Pseudo-terminals. Each is one of the host's, reached only through its master. */
#include "process/thread.h"
#include "terminal/terminal.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <termios.h>

enum { STEP = 2048, PTMX_MAJOR = 5, PTMX_MINOR = 2 };

struct pseudo_terminal {
    struct terminal terminal;
    _Atomic bool quoting; /* the last byte was the literal-next character */
};

static int open_slave(struct terminal *terminal, int flags)
{
    return platform_terminal_open_slave(terminal->handle, flags);
}

static int change(struct terminal *terminal, int handle, unsigned request, uintptr_t argument)
{
    if (request == TCXONC && (argument == TCIOFF || argument == TCION)) {
        struct waiter *waiter = &thread_calling->waiter;
        int result = platform_terminal_throttle(waiter->cpu, handle, (int)argument);
        return (int)host_call_result(handle, POLLOUT, waiter, result);
    }
    struct winsize old;
    bool resizes = request == TIOCSWINSZ &&
                   !platform_terminal_control(handle, TIOCGWINSZ, (uintptr_t)&old) &&
                   memcmp(&old, (const void *)argument, sizeof old);
    int error = platform_terminal_control(handle, request, argument);
    if (!error && resizes)
        terminal_signal(terminal, SIGWINCH);
    return error;
}

static const struct terminal_ops pseudo_ops = {.open = open_slave, .change = change};

/* The signal that a typed byte stands for, or 0, as the line discipline decides. */
static int interpret(const struct modes *modes, uint8_t byte, bool *quoting)
{
    const uint8_t *special = modes->characters;
    const bool quoted = *quoting;
    *quoting = false;
    byte = modes->input & ISTRIP ? byte & 0x7f : byte;
    if (quoted || byte == _POSIX_VDISABLE || !(modes->local & ISIG) || (modes->local & EXTPROC))
        return 0;
    if (byte == special[VINTR] || byte == special[VQUIT] || byte == special[VSUSP])
        return byte == special[VINTR] ? SIGINT : byte == special[VQUIT] ? SIGQUIT : SIGTSTP;
    *quoting = byte == special[VLNEXT] && (modes->local & ICANON) && (modes->local & IEXTEN);
    return 0;
}

static long send_bytes(struct file *master, struct waiter *waiter, uint8_t *bytes, size_t size)
{
    struct iovec vector = {bytes, size};
    return host_stream_write(master, &(struct io){waiter, &vector, 1, AT_POSITION});
}

/*
 * The kernel sees the byte later, and then throws away what is queued, which must not include the
 * answer to the signal. A poll waits for it to catch up, if there is nothing to read.
 */
static long type_signal(struct terminal_file *master, struct waiter *waiter, uint8_t byte,
                        int signal, bool flushes)
{
    bool heard = flushes && terminal_session(master) > 0;
    int slave = heard ? platform_terminal_open_slave(master->host.handle, O_RDWR) : -1;
    if (slave >= 0)
        platform_terminal_control(slave, TCFLSH, TCIFLUSH);
    long sent = send_bytes(&master->host.file, waiter, &byte, 1);
    if (slave >= 0) {
        platform_poll(NULL, &(struct pollfd){slave, POLLIN, 0}, 1, 0);
        platform_file_close(slave);
    }
    if (sent > 0)
        terminal_signal(master->terminal, signal);
    return sent;
}

/* Types one byte that stands for a signal, or some of those that come before the next. */
static long type_some(struct terminal_file *master, struct waiter *waiter, uint8_t *bytes,
                      size_t size)
{
    struct pseudo_terminal *pseudo = (struct pseudo_terminal *)master->terminal;
    struct modes modes = {0};
    platform_terminal_control(master->host.handle, TCGETS, (uintptr_t)&modes);
    bool quoting = pseudo->quoting;
    size_t plain = 0;
    int signal = 0;
    while (plain < size && !(signal = interpret(&modes, bytes[plain], &quoting)))
        plain++;
    if (!plain)
        return type_signal(master, waiter, *bytes, signal, !(modes.local & NOFLSH));

    long sent = send_bytes(&master->host.file, waiter, bytes, plain);
    quoting = pseudo->quoting;
    for (long i = 0; i < sent; i++)
        interpret(&modes, bytes[i], &quoting);
    pseudo->quoting = quoting;
    return sent;
}

static long master_write(struct file *file, struct io *io)
{
    uint8_t bytes[STEP];
    long done = 0;
    for (const struct iovec *vector = io->vectors; vector < io->vectors + io->count; vector++) {
        for (size_t at = 0; at < vector->iov_len;) {
            size_t size = vector->iov_len - at < STEP ? vector->iov_len - at : STEP;
            long sent = platform_copy(bytes, (char *)vector->iov_base + at, size)
                            ? type_some((struct terminal_file *)file, io->waiter, bytes, size)
                            : -EFAULT;
            if (sent <= 0)
                return done ? done : sent;
            at += (size_t)sent;
            done += sent;
        }
    }
    return done;
}

static int master_stat(struct file *file, struct stat *status)
{
    identity_stat(file->identity, S_IFCHR | 0666, status);
    status->st_rdev = makedev(PTMX_MAJOR, PTMX_MINOR);
    return 0;
}

/* The signal comes first, so that the leader does not see the end of its input and leave before. */
static void master_close(struct file *file)
{
    struct terminal *terminal = ((struct terminal_file *)file)->terminal;
    mutex_lock(&terminal->mutex);
    terminal->handle = -1;
    runtime_lock(terminal->runtime);
    tie_hang_up_locked(terminal->runtime, &terminal->tie);
    runtime_unlock(terminal->runtime);
    mutex_unlock(&terminal->mutex);
    terminal_file_close(file);
}

static const struct file_ops master_ops = {
    .read = host_stream_read,
    .write = master_write,
    .stat = master_stat,
    .query = host_file_query,
    .get_flags = terminal_file_flags,
    .set_flag = terminal_file_set_flag,
    .readiness = host_file_handle,
    .close = master_close,
};

int pseudo_terminal_new(struct file **master, struct process *process, int flags)
{
    struct terminal *terminal = terminal_new(&pseudo_ops, sizeof(struct pseudo_terminal), process);
    if (!terminal)
        return -ENOSPC;
    int error = terminal_file_new(master, terminal, &master_ops, process->quota,
                                  platform_terminal_new(flags));
    mutex_lock(&terminal->mutex);
    terminal->handle = error ? -1 : host_file_handle(*master);
    mutex_unlock(&terminal->mutex);
    terminal_put(terminal);
    return error;
}
