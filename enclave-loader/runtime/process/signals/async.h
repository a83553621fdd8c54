/* SIGIO, for files with O_ASYNC. It is sent when input arrives or the other side hangs up. */
#ifndef PROCESS_SIGNALS_ASYNC_H
#define PROCESS_SIGNALS_ASYNC_H

#include "file/file.h"
#include "occlum_runtime.h"

#include <sys/queue.h>

struct process;

/* All zeros is one that has not started. */
struct async_io {
    struct mutex mutex; /* guards the rest, and each notice; comes before the runtime's */
    LIST_HEAD(notices, notice) notices;
    uint64_t last_id;
    bool started;
    int epoll, stop;
    struct host_thread thread;
};

/* As FIOASYNC. -ENOTTY for a file that is always ready. */
int async_set(struct process *process, struct file *file, bool on);

/* As F_SETOWN and F_GETOWN. It signals only where `process` could send it, while that lives. */
int async_set_owner(struct process *process, struct file *file, int owner);
int async_owner(struct process *process, struct file *file);

/* Once no file is open. */
void async_stop(occlum_runtime *runtime);

#endif
