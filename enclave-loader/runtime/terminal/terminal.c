/* The life of a terminal, and reading and writing one. */
#include "terminal/terminal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <termios.h>

enum { PTS_MAJOR = 136 };

/* A job's terminals are in the list in the order of their numbers. */
static void enlist_locked(struct terminal *terminal)
{
    struct tie **link = &terminal->runtime->ties;
    for (; *link; link = &(*link)->next) {
        if ((*link)->job != terminal->tie.job || !terminal->tie.job)
            continue;
        if (((struct terminal *)*link)->number > terminal->number)
            break;
        terminal->number++;
    }
    terminal->tie.next = *link;
    *link = &terminal->tie;
}

void *terminal_new(const struct terminal_ops *ops, size_t size, struct process *process)
{
    struct terminal *terminal = calloc(1, size);
    if (!terminal || !quota_charge(process->quota, TERMINALS, 1)) {
        free(terminal);
        return NULL;
    }
    *terminal = (struct terminal){.ops = ops,
                                  .runtime = process->runtime,
                                  .quota = quota_hold(process->quota),
                                  .identity = identity_new(),
                                  .references = 1,
                                  .handle = -1};
    terminal->tie.id = terminal->identity.inode;
    runtime_lock(process->runtime);
    tie_set_owner_locked(&terminal->tie, process);
    enlist_locked(terminal);
    runtime_unlock(process->runtime);
    return terminal;
}

void terminal_put(struct terminal *terminal)
{
    runtime_lock(terminal->runtime);
    bool last = --terminal->references == 0;
    if (last) {
        struct tie **link = &terminal->runtime->ties;
        while (*link != &terminal->tie)
            link = &(*link)->next;
        *link = terminal->tie.next;
    }
    runtime_unlock(terminal->runtime);
    if (!last)
        return;
    quota_refund(terminal->quota, TERMINALS, 1);
    quota_put(terminal->quota);
    free(terminal);
}

static struct terminal *hold_and_unlock(occlum_runtime *runtime, struct tie *tie)
{
    struct terminal *terminal = (struct terminal *)tie;
    if (terminal)
        terminal->references++;
    runtime_unlock(runtime);
    return terminal;
}

struct terminal *terminal_of(struct process *process)
{
    runtime_lock(process->runtime);
    return hold_and_unlock(process->runtime, tie_of_locked(process));
}

struct terminal *terminal_numbered(struct process *process, int64_t number)
{
    runtime_lock(process->runtime);
    struct tie *tie = process->runtime->ties;
    while (tie && (tie->job != process->job || ((struct terminal *)tie)->number < number))
        tie = tie->next;
    return hold_and_unlock(process->runtime, tie);
}

void terminal_stat(const struct terminal *terminal, struct stat *status)
{
    identity_stat(terminal->identity, S_IFCHR | 0620, status);
    status->st_rdev = makedev(PTS_MAJOR, terminal->number);
    status->st_uid = terminal->tie.user;
}

void terminal_signal(struct terminal *terminal, int signal)
{
    runtime_lock(terminal->runtime);
    tie_signal_locked(terminal->runtime, &terminal->tie, signal);
    runtime_unlock(terminal->runtime);
}

static long terminal_read(struct file *file, struct io *io)
{
    int error = terminal_await_turn((struct terminal_file *)file, SIGTTIN);
    return error ? error : host_stream_read(file, io);
}

static long terminal_write(struct file *file, struct io *io)
{
    struct terminal_file *own = (struct terminal_file *)file;
    struct modes modes;
    bool stops = terminal_is_background(own) &&
                 !platform_terminal_control(own->host.handle, TCGETS, (uintptr_t)&modes) &&
                 (modes.local & TOSTOP);
    int error = stops ? terminal_await_turn(own, SIGTTOU) : 0;
    return error ? error : host_stream_write(file, io);
}

static int terminal_file_stat(struct file *file, struct stat *status)
{
    terminal_stat(((struct terminal_file *)file)->terminal, status);
    return 0;
}

/* The host shares the console's flags, and may change them. */
int terminal_file_flags(struct file *file)
{
    return platform_file_flags(host_file_handle(file));
}

int terminal_file_set_flag(struct file *file, int flag, bool on)
{
    return flag == O_APPEND ? 0 : host_file_set_flag(file, flag, on);
}

void terminal_file_close(struct file *file)
{
    host_file_close(file);
    terminal_put(((struct terminal_file *)file)->terminal);
}

static const struct file_ops terminal_file_ops = {
    .read = terminal_read,
    .write = terminal_write,
    .stat = terminal_file_stat,
    .query = host_file_query,
    .get_flags = terminal_file_flags,
    .set_flag = terminal_file_set_flag,
    .readiness = host_file_handle,
    .close = terminal_file_close,
};

int terminal_file_new(struct file **file, struct terminal *terminal, const struct file_ops *ops,
                      struct quota *quota, int handle)
{
    int error = host_file_new(file, ops ? ops : &terminal_file_ops, sizeof(struct terminal_file),
                              quota, handle < 0 ? 0 : platform_file_flags(handle), handle);
    if (error)
        return error;
    char path[32];
    sprintf(path, ops ? "/dev/ptmx" : "/dev/pts/%d", terminal->number);
    struct terminal_file *own = (struct terminal_file *)*file;
    own->terminal = terminal;
    own->is_master = ops;
    (*file)->identity = ops ? identity_new() : terminal->identity;
    (*file)->mode = S_IFCHR | 0620;
    (*file)->path = strdup(path);
    runtime_lock(terminal->runtime);
    hold_and_unlock(terminal->runtime, &terminal->tie);
    return 0;
}

struct terminal_file *as_terminal_file(struct file *file)
{
    return file->ops->set_flag == terminal_file_set_flag ? (struct terminal_file *)file : NULL;
}
