/* What the system calls share: their arguments, and the only ways to reach a domain's memory. */
#ifndef CALLS_H
#define CALLS_H

#include "base/time.h"
#include "process/thread.h"

#include <errno.h>
#include <sys/syscall.h>

/* For a function that is open during a host's system call, whose return would be mispredicted. */
#define INLINED static inline __attribute__((always_inline))

struct call {
    struct thread *thread;
    struct process *process;
    uint64_t number, a[6];
    struct file *file; /* that of a[0], for a call marked ON_FILE */
};

/* The runtime's own calls. docs/processes.md defines them. */
enum {
    SYS_spawn = 1000,
    SYS_sem_open,
    SYS_sem_unlink,
    SYS_sem_post,
    SYS_sem_wait,
    SYS_sem_getvalue,
    SYS_sem_allow,
    SYS_look_up = 1020, /* in docs/network.md */
    SYS_sa_alloc = 1030, /* these two are in docs/secrets.md */
    SYS_sa_free,
    SYS_load_module = 1040, /* these two are in docs/loader.md */
    SYS_unload_module,
    SYS_return_site = 1042, /* these two are in docs/shuffling.md */
    SYS_shuffle,
};

#define CALL(name, arguments, flags) long sys_##name(struct call *call);
#define SAME(name, as, arguments, flags)
#include "syscalls/calls.def"
#undef CALL
#undef SAME

/* A buffer to hand to the kernel, or NULL. An empty one may have any address. */
static inline void *buffer(const struct process *process, uint64_t address, uint64_t size)
{
    return domain_buffer(process->domain, address, size);
}

/* These return 0 or a negative errno. */
static inline int copy_in(const struct process *process, void *to, uint64_t address, size_t size)
{
    return domain_read(process->domain, to, address, size);
}

static inline int copy_out(const struct process *process, uint64_t address, const void *from,
                           size_t size)
{
    return domain_write(process->domain, address, from, size);
}

#define GET(object, address) copy_in(call->process, &(object), address, sizeof(object))
#define PUT(address, object) copy_out(call->process, address, &(object), sizeof(object))

/* arguments.c */
int copy_string(const struct process *process, char *to, uint64_t address, size_t capacity);
int copy_vectors(const struct process *process, struct iovec to[IOV_MAX], uint64_t address,
                 uint64_t count);

/* The timespec at `address` in nanoseconds, NEVER if that is 0, or a negative errno. */
int64_t read_timeout(const struct call *call, uint64_t address);

/* descriptors.c: these take over the files. The second stores their descriptors at `address`. */
int add_file(const struct call *call, struct file *file, bool close_on_exec);
int add_pair(const struct call *call, struct file *const files[2], uint64_t address,
             bool close_on_exec);

/* fork.c: a clone that makes no thread. */
long clone_process(const struct call *call, uint64_t control_owner);

/* io.c: raises SIGPIPE if the result of a write asks for it. */
long after_write(const struct call *call, long result);

/* signal.c: blocks exactly the set at `address`, if that is not 0, until the call is over. */
int mask_during_call(const struct call *call, uint64_t address, uint64_t size);
long unmask_after_call(const struct call *call, long result);

/* terminal.c: the requests that any other file answers with ENOTTY. */
long terminal_ioctl(const struct call *call);

/* paths.c: from the current directory, with no links or dots. */
int canonical_path(const struct call *call, const char *text, char canonical[PATH_MAX]);

#endif
