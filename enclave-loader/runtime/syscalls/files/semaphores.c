/* The runtime's own calls on named semaphores. docs/processes.md defines them. */
#include "syscalls/calls.h"

long sys_sem_open(struct call *call)
{
    struct process *process = call->process;
    struct file *file;
    char name[NAME_MAX + 1];
    int error = copy_string(process, name, call->a[0], sizeof name);
    if (error ||
        (error = semaphore_open(&file, &process->runtime->semaphores, name, (int)call->a[1],
                                (unsigned)call->a[2], process->key_id, process->quota)))
        return error;

    /* A process has one descriptor for a semaphore, however often it opens it. */
    int fd = descriptor_find(&process->descriptors, file->identity);
    if (fd < 0)
        return add_file(call, file, true);
    file_put(file);
    return fd;
}

long sys_sem_unlink(struct call *call)
{
    struct process *process = call->process;
    char name[NAME_MAX + 1];
    int error = copy_string(process, name, call->a[0], sizeof name);
    return error ? error : semaphore_unlink(&process->runtime->semaphores, name, process->key_id);
}

long sys_sem_getvalue(struct call *call)
{
    return semaphore_value(call->file, call->process->key_id);
}

long sys_sem_post(struct call *call)
{
    return semaphore_post(call->file, call->process->key_id);
}

long sys_sem_wait(struct call *call)
{
    struct timespec deadline;
    if (call->a[1] && GET(deadline, call->a[1]))
        return -EFAULT;
    if (call->a[2])
        return semaphore_try(call->file, call->process->key_id);
    if (call->a[1] && deadline.tv_sec < 0)
        deadline.tv_sec = 0;
    return semaphore_wait(call->file, call->process->key_id, &call->thread->waiter,
                          call->a[1] ? from_timespec(deadline) : NEVER);
}

long sys_sem_allow(struct call *call)
{
    uint8_t added[KEY_ID];
    return GET(added, call->a[1])
               ? -EFAULT
               : FILE_OP(call->file, allow, -EINVAL, call->process->key_id, added);
}
