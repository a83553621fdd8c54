/*
 * Terminals: the host's own, which is called the console here, and pseudo-terminals.
 *
 * The host's kernel edits lines and keeps the modes. It knows nothing of the sandbox's sessions, so
 * the foreground group, and every signal that a terminal sends, are the runtime's.
 */
#ifndef TERMINAL_TERMINAL_H
#define TERMINAL_TERMINAL_H

#include "file/host_file.h"
#include "platform/terminals.h"
#include "process/identity/group.h"

struct terminal;

/* What differs between the two kinds. Only `open` is called under the terminal's mutex. */
struct terminal_ops {
    int (*open)(struct terminal *terminal, int flags); /* gives a host handle */

    /* As platform_terminal_control, but only for requests that change something. May sleep. */
    int (*change)(struct terminal *terminal, int handle, unsigned request, uintptr_t argument);

    /* Whether the host has given it to others, so that all of the sandbox is in the background. */
    bool (*is_lent)(struct terminal *terminal);
};

/* Each kind embeds this as its first member. */
struct terminal {
    struct tie tie;
    const struct terminal_ops *ops;
    occlum_runtime *runtime;
    struct quota *quota;
    struct identity identity;
    int number;     /* N in its job's /dev/pts/N */
    int references; /* under the runtime's lock */

    struct mutex mutex; /* guards the handle and what the kind keeps; comes before the runtime's */
    int handle;         /* the console or the master; negative once it is gone */
};

/* An open terminal, or a master. */
struct terminal_file {
    struct host_file host;
    struct terminal *terminal;
    bool is_master;
};

/* ---- terminal.c ------------------------------------------------------------------------------ */

/* Returns `size` bytes that start with a terminal of the process's job, or NULL for ENOSPC. */
void *terminal_new(const struct terminal_ops *ops, size_t size, struct process *process);
void terminal_put(struct terminal *terminal);

/* These hold it, or give NULL. The second finds the job's first at or after this number. */
struct terminal *terminal_of(struct process *process);
struct terminal *terminal_numbered(struct process *process, int64_t number);

void terminal_stat(const struct terminal *terminal, struct stat *status);
void terminal_signal(struct terminal *terminal, int signal);

/* As host_file_new. The file holds the terminal. With NULL for `ops` it is the terminal's own. */
int terminal_file_new(struct file **file, struct terminal *terminal, const struct file_ops *ops,
                      struct quota *quota, int handle);

/* Operations that a master shares. */
void terminal_file_close(struct file *file);
int terminal_file_flags(struct file *file);
int terminal_file_set_flag(struct file *file, int flag, bool on);

/* NULL for another kind of file. */
struct terminal_file *as_terminal_file(struct file *file);

/* ---- foreground.c. Each acts for the calling thread, as the ioctl of that meaning does. ------ */

/*
 * Lets a read (SIGTTIN) or a change (SIGTTOU) go on from the foreground. From the background it
 * signals the caller's group and gives -EINTR, or else does as Linux does.
 */
int terminal_await_turn(struct terminal_file *file, int signal);

bool terminal_is_background(struct terminal_file *file);
int terminal_foreground(struct terminal_file *file);
int terminal_session(struct terminal_file *file);
int terminal_set_foreground(struct terminal_file *file, int group);
int terminal_take(struct terminal *terminal, struct process *process);
int terminal_leave(struct terminal *terminal);

/* ---- pseudo.c -------------------------------------------------------------------------------- */

int pseudo_terminal_new(struct file **master, struct process *process, int flags);

#endif
