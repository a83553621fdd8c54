/* timerfd, memfd and inotify. */
#include "syscalls/files/given.h"

#include "file/timer.h"
#include "fs/memory/memory.h"
#include "fs/watch/watch.h"

#include <sys/mman.h>

long sys_timerfd_create(struct call *call)
{
    struct file *file;
    int error = timer_file_new(&file, call->process->quota, (int)call->a[0], (int)call->a[1]);
    return error ? error : add_file(call, file, call->a[1] & O_CLOEXEC);
}

long sys_timerfd_settime(struct call *call)
{
    struct itimerspec wanted, old;
    if (GET(wanted, call->a[2]))
        return -EFAULT;
    int error = timer_file_exchange(call->file, (int)call->a[1], &wanted, &old);
    return error || !call->a[3] ? error : PUT(call->a[3], old);
}

long sys_timerfd_gettime(struct call *call)
{
    struct itimerspec setting;
    int error = timer_file_exchange(call->file, 0, NULL, &setting);
    return error ? error : PUT(call->a[1], setting);
}

long sys_memfd_create(struct call *call)
{
    struct process *process = call->process;
    struct file *file;
    char name[NAME_MAX + 1 - (sizeof "memfd:" - 1)];
    unsigned flags = (unsigned)call->a[1];
    if (flags & ~(MFD_CLOEXEC | MFD_ALLOW_SEALING))
        return -EINVAL;
    int error = copy_string(process, name, call->a[0], sizeof name);
    if (error)
        return error == -ENAMETOOLONG ? -EINVAL : error;
    error = memory_file_new(&file, &process->view.caller, name, flags & MFD_ALLOW_SEALING,
                            process->quota);
    return error ? error : add_file(call, file, flags & MFD_CLOEXEC);
}

long sys_inotify_init1(struct call *call)
{
    struct file *file;
    int flags = call->number == SYS_inotify_init1 ? (int)call->a[0] : 0;
    if (flags & ~(IN_NONBLOCK | IN_CLOEXEC))
        return -EINVAL;
    int error = inotify_new(&file, call->process->view.mounts, call->process->quota, flags);
    return error ? error : add_file(call, file, flags & IN_CLOEXEC);
}

long sys_inotify_add_watch(struct call *call)
{
    struct given given;
    int error = get(&given, call, CWD, call->a[1]);
    return error ? error : finish(&given, fs_watch(given.path, call->file, (uint32_t)call->a[2]));
}

long sys_inotify_rm_watch(struct call *call)
{
    return inotify_remove(call->file, (int)call->a[1]);
}
