/* Making, copying and closing descriptors; their flags and locks. */
#include "syscalls/calls.h"

#include "file/lock.h"
#include "file/stream.h"
#include "ipc/pipe.h"

#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>

int add_file(const struct call *call, struct file *file, bool close_on_exec)
{
    return descriptor_add(&call->process->descriptors, file, 0, close_on_exec);
}

int add_pair(const struct call *call, struct file *const files[2], uint64_t address,
             bool close_on_exec)
{
    int fds[2];
    for (int i = 0; i < 2; i++)
        fds[i] = add_file(call, files[i], close_on_exec);
    int error = fds[0] < 0 ? fds[0] : fds[1] < 0 ? fds[1] : PUT(address, fds);
    for (int i = 0; error && i < 2; i++)
        descriptor_close(&call->process->descriptors, fds[i]);
    return error;
}

long sys_pipe2(struct call *call)
{
    struct file *ends[2];
    int flags = call->number == SYS_pipe2 ? (int)call->a[1] : 0;
    if (flags & ~(O_CLOEXEC | O_NONBLOCK))
        return -EINVAL;
    int error = pipe_new(ends, call->process->quota, flags & O_NONBLOCK);
    return error ? error : add_pair(call, ends, call->a[0], flags & O_CLOEXEC);
}

long sys_eventfd2(struct call *call)
{
    struct file *file;
    int error = stream_eventfd(&file, call->process->quota, (unsigned)call->a[0], (int)call->a[1]);
    return error ? error : add_file(call, file, call->a[1] & EFD_CLOEXEC);
}

long sys_close(struct call *call)
{
    return descriptor_close(&call->process->descriptors, (int)call->a[0]);
}

long sys_close_range(struct call *call)
{
    struct descriptors *table = &call->process->descriptors;
    unsigned first = (unsigned)call->a[0], last = (unsigned)call->a[1],
             flags = (unsigned)call->a[2];
    if (first > last || (flags & ~CLOSE_RANGE_CLOEXEC))
        return -EINVAL;
    for (int fd = first < INT_MAX ? (int)first : INT_MAX;
         (fd = descriptor_next(table, fd)) >= 0 && (unsigned)fd <= last; fd++)
        flags ? descriptor_close_on_exec(table, fd, true) : descriptor_close(table, fd);
    return 0;
}

long sys_dup(struct call *call)
{
    return add_file(call, file_hold(call->file), false);
}

long sys_dup3(struct call *call)
{
    int fd = (int)call->a[1], flags = call->number == SYS_dup3 ? (int)call->a[2] : 0;
    if (fd == (int)call->a[0] && call->number == SYS_dup2)
        return fd;
    if (fd == (int)call->a[0] || (flags & ~O_CLOEXEC))
        return -EINVAL;
    return descriptor_set(&call->process->descriptors, fd, file_hold(call->file), flags);
}

static struct locker locker(const struct call *call, bool as_process)
{
    struct process *process = call->process;
    return (struct locker){&process->runtime->locks, as_process ? &process->descriptors : NULL,
                           process->quota};
}

long sys_flock(struct call *call)
{
    int how = (int)call->a[1] & ~LOCK_NB;
    if (how != LOCK_SH && how != LOCK_EX && how != LOCK_UN)
        return -EINVAL;
    int type = how == LOCK_SH ? F_RDLCK : how == LOCK_EX ? F_WRLCK : F_UNLCK;
    return lock_set(locker(call, false), call->file,
                    &(struct lock_request){type, 0, INT64_MAX, .whole_file = true},
                    call->a[1] & LOCK_NB ? NULL : &call->thread->waiter);
}

/* What a lock's start counts from. */
static int64_t origin(struct file *file, int whence)
{
    struct stat status;
    if (whence == SEEK_SET || whence == SEEK_CUR)
        return whence == SEEK_SET ? 0 : FILE_OP(file, seek, 0, 0, SEEK_CUR);
    int error = whence == SEEK_END ? file_stat(file, &status) : -EINVAL;
    return error ? error : status.st_size;
}

/* `command` is F_GETLK, F_SETLK or F_SETLKW. */
static long record_lock(const struct call *call, int command, bool as_process)
{
    struct flock lock;
    struct lock_request request = {.pid = as_process ? call->process->pid : -1};
    if (GET(lock, call->a[2]))
        return -EFAULT;
    int64_t base = origin(call->file, lock.l_whence);
    int error = base < 0 ? (int)base : lock_from_flock(&request, &lock, base);
    if (error)
        return error;
    if (command != F_GETLK)
        return lock_set(locker(call, as_process), call->file, &request,
                        command == F_SETLKW ? &call->thread->waiter : NULL);
    if ((error = lock_test(locker(call, as_process), call->file, &request)))
        return error;
    lock.l_type = (short)request.type;
    if (request.type != F_UNLCK) { /* field by field, to leave the program's own padding */
        const struct flock found = lock_to_flock(&request);
        lock.l_whence = SEEK_SET;
        lock.l_start = found.l_start;
        lock.l_len = found.l_len;
        lock.l_pid = request.pid;
    }
    return PUT(call->a[2], lock);
}

static long put_owner(const struct call *call, int id)
{
    const struct f_owner_ex owner = {id < 0 ? F_OWNER_PGRP : F_OWNER_PID, id < 0 ? -id : id};
    return PUT(call->a[2], owner);
}

/* The commands that a descriptor opened with O_PATH does not serve. */
static long control_open_file(const struct call *call, int command)
{
    int error;
    switch (command) {
    case F_SETFL:
        if ((error = file_set_flag(call->file, O_APPEND, call->a[2] & O_APPEND)) ||
            (error = file_set_flag(call->file, O_NONBLOCK, call->a[2] & O_NONBLOCK)))
            return error;
        error = async_set(call->process, call->file, call->a[2] & O_ASYNC);
        return error == -ENOTTY ? 0 : error;
    case F_SETOWN:
        return async_set_owner(call->process, call->file, (int)call->a[2]);
    case F_GETOWN:
        return async_owner(call->process, call->file);
    case F_GETOWN_EX:
        return put_owner(call, async_owner(call->process, call->file));
    case F_ADD_SEALS:
    case F_GET_SEALS:
        return FILE_OP(call->file, seals, -EINVAL, command == F_ADD_SEALS, (unsigned)call->a[2]);
    case F_GETLK:
    case F_SETLK:
    case F_SETLKW:
        return record_lock(call, command, true);
    case F_OFD_GETLK:
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
        return record_lock(call, command - F_OFD_GETLK + F_GETLK, false);
    default:
        return -EINVAL;
    }
}

long sys_fcntl(struct call *call)
{
    struct descriptors *table = &call->process->descriptors;
    int fd = (int)call->a[0], command = (int)call->a[1], argument = (int)call->a[2];
    switch (command) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
        if ((unsigned)argument >= *table->limit)
            return -EINVAL;
        return descriptor_add(table, file_hold(call->file), argument, command == F_DUPFD_CLOEXEC);
    case F_GETFD:
        return descriptor_close_on_exec(table, fd, -1);
    case F_SETFD:
        return descriptor_close_on_exec(table, fd, argument & FD_CLOEXEC);
    case F_GETFL:
        return file_get_flags(call->file);
    default:
        return call->file->flags & O_PATH            ? -EBADF
               : file_allows(call->file, table->key) ? control_open_file(call, command)
                                                     : -EACCES;
    }
}

static long query(const struct call *call, size_t size)
{
    alignas(8) uint8_t answer[64] = {0};
    int error = FILE_OP(call->file, query, -ENOTTY, (unsigned)call->a[1], answer);
    return error ? error : copy_out(call->process, call->a[2], answer, size);
}

long sys_ioctl(struct call *call)
{
    enum { KERNEL_TERMIOS_SIZE = 36 };
    int value;
    switch ((unsigned)call->a[1]) {
    case FIOCLEX:
    case FIONCLEX:
        return descriptor_close_on_exec(&call->process->descriptors, (int)call->a[0],
                                        (unsigned)call->a[1] == FIOCLEX);
    case FIONBIO:
        return GET(value, call->a[2]) ? -EFAULT : file_set_flag(call->file, O_NONBLOCK, value);
    case FIOASYNC:
        return GET(value, call->a[2]) ? -EFAULT : async_set(call->process, call->file, value);
    case FIONREAD:
        return query(call, sizeof(int));
    case TCGETS:
        return query(call, KERNEL_TERMIOS_SIZE);
    case TIOCGWINSZ:
        return query(call, sizeof(struct winsize));
    default:
        return terminal_ioctl(call);
    }
}
