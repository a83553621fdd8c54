#include "terminal/console.h"
#include "terminal/terminal.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/ttydefaults.h>
#include <termios.h>

struct console {
    struct terminal terminal;
    struct modes hosts, jobs;
    bool changed;   /* the job has set modes, so there are two sets */
    bool suspended; /* the host's are in force */
};

static int set_modes(const struct console *console, const struct modes *modes)
{
    int handle = console->terminal.handle;
    if (platform_terminal_is_lent(handle))
        return -EIO;
    return platform_terminal_control(handle, TCSETS, (uintptr_t)modes);
}

static void suspend_locked(struct console *console)
{
    if (console->changed && !console->suspended)
        console->suspended = !set_modes(console, &console->hosts);
}

static void resume_locked(struct console *console)
{
    if (console->suspended && console->terminal.handle >= 0)
        console->suspended = set_modes(console, &console->jobs);
}

/*
 * These keys signal the host's processes too, and a terminal types answers to what is written to
 * it. So each can be turned off, but not moved to a byte of such an answer.
 */
static bool keeps_signal_keys(const struct modes *wanted, const struct modes *hosts)
{
    static const uint8_t usual[] = {[VINTR] = CINTR, [VQUIT] = CQUIT, [VSUSP] = CSUSP};
    for (size_t i = 0; i < sizeof usual; i++) {
        uint8_t key = wanted->characters[i];
        if (usual[i] && key != _POSIX_VDISABLE && key != usual[i] && key != hosts->characters[i])
            return false;
    }
    return true;
}

/* The line's speed and wiring stay the host's. To strip bit 7 would make keys of other bytes. */
static int change_modes(struct console *console, struct modes wanted)
{
    int error = console->changed ? 0
                                 : platform_terminal_control(console->terminal.handle, TCGETS,
                                                             (uintptr_t)&console->hosts);
    if (error || !keeps_signal_keys(&wanted, &console->hosts))
        return error ? error : -EPERM;
    wanted.input &= console->hosts.input | ~(uint32_t)ISTRIP;
    wanted.control = console->hosts.control;
    wanted.discipline = console->hosts.discipline;
    if ((error = set_modes(console, &wanted)))
        return error;
    console->jobs = wanted;
    console->changed = true;
    console->suspended = false;
    return 0;
}

/* A new size would signal the host's processes, and stopped output would outlast the job. */
static int change_locked(struct terminal *terminal, int handle, unsigned request,
                         uintptr_t argument)
{
    if (terminal->handle < 0)
        return -EIO;
    if (request == TCSETS)
        return change_modes((struct console *)terminal, *(const struct modes *)argument);
    if (request == TCFLSH || (request == TCXONC && argument == TCOON))
        return platform_terminal_control(handle, request, argument);
    explain("the host's terminal can be neither resized nor stopped");
    return -EPERM;
}

static int change(struct terminal *terminal, int handle, unsigned request, uintptr_t argument)
{
    mutex_lock(&terminal->mutex);
    int error = change_locked(terminal, handle, request, argument);
    mutex_unlock(&terminal->mutex);
    return error;
}

/* A shell need not send SIGCONT when it brings a running job to the foreground. */
static bool is_lent(struct terminal *terminal)
{
    mutex_lock(&terminal->mutex);
    bool lent = terminal->handle < 0 || platform_terminal_is_lent(terminal->handle);
    if (!lent)
        resume_locked((struct console *)terminal);
    mutex_unlock(&terminal->mutex);
    return lent;
}

/* After `su` the host may use its terminal but not open it. */
static int open_console(struct terminal *terminal, int flags)
{
    int handle = platform_file_reopen(terminal->handle, flags & O_ACCMODE);
    if (handle < 0)
        return platform_file_duplicate(terminal->handle);
    platform_file_set_flag(handle, O_NONBLOCK, flags & O_NONBLOCK);
    return handle;
}

static const struct terminal_ops console_ops = {open_console, change, is_lent};

static bool is_same_device(int handle, int other)
{
    struct stat a, b;
    return !platform_file_stat(handle, &a) && !platform_file_stat(other, &b) &&
           identity_equal(identity_of(&a), identity_of(&b));
}

static int replace(struct process *process, int fd, struct terminal *terminal)
{
    struct file *stream = descriptor_get(&process->descriptors, fd), *file;
    int result = 0;
    if (stream && is_same_device(host_file_handle(stream), terminal->handle) &&
        !(result = terminal_file_new(&file, terminal, NULL, process->quota,
                                     platform_file_duplicate(host_file_handle(stream)))))
        result = descriptor_set(&process->descriptors, fd, file, false);
    if (stream)
        file_put(stream);
    return result < 0 ? result : 0;
}

int console_new(struct console **console, struct process *process)
{
    struct file *input = descriptor_get(&process->descriptors, 0);
    if (!input)
        return 0;
    int handle = host_file_handle(input);
    file_put(input); /* the table still holds it */
    if (!platform_is_terminal(handle))
        return 0;
    if (!(*console = terminal_new(&console_ops, sizeof **console, process)))
        return -ENOSPC;
    struct terminal *terminal = &(*console)->terminal;
    process->claimed_terminal = terminal->tie.id;
    int error = (terminal->handle = platform_file_duplicate(handle)) < 0 ? terminal->handle : 0;
    for (int fd = 0; fd < 3 && !error; fd++)
        error = replace(process, fd, terminal);
    return error;
}

struct console *console_hold_locked(const struct process *process)
{
    if (process->console)
        process->console->terminal.references++;
    return process->console;
}

static void act_and_put(struct console *console, void (*act)(struct console *console))
{
    if (!console)
        return;
    mutex_lock(&console->terminal.mutex);
    act(console);
    mutex_unlock(&console->terminal.mutex);
    terminal_put(&console->terminal);
}

static void release_locked(struct console *console)
{
    suspend_locked(console);
    if (console->terminal.handle >= 0)
        platform_file_close(console->terminal.handle);
    console->terminal.handle = -1;
}

void console_suspend(struct console *console)
{
    act_and_put(console, suspend_locked);
}

void console_resume(struct console *console)
{
    act_and_put(console, resume_locked);
}

void console_release(struct console *console)
{
    act_and_put(console, release_locked);
}
