/* Randomness, identity and limits. */
#include "syscalls/calls.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

long sys_getrandom(struct call *call)
{
    void *bytes = buffer(call->process, call->a[0], call->a[1]);
    return bytes ? blocking(call, SYS_getrandom, (long)bytes, (long)call->a[1], 0, 0) : -EFAULT;
}

long sys_uname(struct call *call)
{
    static const struct utsname name = {.sysname = "Linux",
                                        .nodename = "occlum",
                                        .release = "5.9.0",
                                        .version = "occlum",
                                        .machine = "x86_64"};
    return PUT(call->a[0], name);
}

long sys_getuid(struct call *call)
{
    return call->process->runtime->uid;
}

long sys_getgid(struct call *call)
{
    return call->process->runtime->gid;
}

static uint64_t *find_limit(struct process *process, int resource)
{
    switch (resource) {
    case RLIMIT_AS:
    case RLIMIT_DATA:
        return &process->limits.memory;
    case RLIMIT_STACK:
        return &process->limits.stack;
    case RLIMIT_NOFILE:
        return (uint64_t *)&process->limits.descriptors;
    default:
        return NULL;
    }
}

/* A limit can only be lowered. Those on memory and stack then bind children, not the caller. */
long sys_prlimit64(struct call *call)
{
    struct process *process = call->process;
    int resource = (int)call->a[1], error = 0;
    struct rlimit wanted;
    if ((int)call->a[0] && (int)call->a[0] != process->pid)
        return -EPERM;
    if (call->a[2] && GET(wanted, call->a[2]))
        return -EFAULT;
    if (resource < 0 || resource >= RLIM_NLIMITS ||
        (call->a[2] && wanted.rlim_cur > wanted.rlim_max))
        return -EINVAL;

    runtime_lock(process->runtime);
    uint64_t *limit = find_limit(process, resource);
    uint64_t value = limit                      ? *limit
                     : resource == RLIMIT_NPROC ? (uint64_t)process->quota->limit[TASKS]
                     : resource == RLIMIT_CORE  ? 0
                                                : RLIM_INFINITY;
    if (call->a[2] && (wanted.rlim_cur > value || (!limit && wanted.rlim_cur != value)))
        error = -EPERM;
    else if (call->a[2] && limit)
        *limit = resource == RLIMIT_NOFILE ? wanted.rlim_cur : wanted.rlim_cur & -PAGE;
    runtime_unlock(process->runtime);

    struct rlimit old = {value, value};
    return error || !call->a[3] ? error : PUT(call->a[3], old);
}

long sys_sched_getaffinity(struct call *call)
{
    cpu_set_t set;
    size_t size = (unsigned)call->a[1] < sizeof set ? (unsigned)call->a[1] : sizeof set;
    long length = host(syscall(SYS_sched_getaffinity, 0, size, &set));
    return length > 0 && copy_out(call->process, call->a[2], &set, (size_t)length) ? -EFAULT
                                                                                   : length;
}
