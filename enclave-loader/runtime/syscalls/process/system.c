/* Randomness, identity and limits. */
#include "syscalls/calls.h"

#include <string.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

long sys_getrandom(struct call *call)
{
    void *bytes = buffer(call->process, call->a[0], call->a[1]);
    return bytes ? platform_random_some(bytes, call->a[1]) : -EFAULT;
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

static uint64_t least(uint64_t a, long b)
{
    return a < (uint64_t)b ? a : (uint64_t)b;
}

/* The machine that it describes is what this process can have. */
long sys_sysinfo(struct call *call)
{
    const struct space *space = &call->thread->domain->space;
    struct sysinfo info;
    memset(&info, 0, sizeof info); /* its padding too */
    info.uptime = platform_now(CLOCK_BOOTTIME) / SECOND;
    info.totalram = least(space->limit, space->quota->limit[MEMORY]) & -PAGE;
    info.freeram = least(space_room(space), quota_room(space->quota, MEMORY)) & -PAGE;
    info.procs = (unsigned short)quota_used(call->process->quota, TASKS);
    info.mem_unit = 1;
    return PUT(call->a[0], info);
}

long sys_prlimit64(struct call *call)
{
    struct rlimit wanted, old;
    if ((int)call->a[0] && (int)call->a[0] != call->process->pid)
        return -EPERM;
    if (call->a[2] && GET(wanted, call->a[2]))
        return -EFAULT;
    int error = limits_exchange(call->process, (int)call->a[1], call->a[2] ? &wanted : NULL, &old);
    return error || !call->a[3] ? error : PUT(call->a[3], old);
}
