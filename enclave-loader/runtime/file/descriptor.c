/* Open files, and each process's table of descriptors. No host descriptor is ever shown. */
#include "syscalls/calls.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* A Unix socket holds two host descriptors until it is connected. */
static long host_files(enum file_kind kind)
{
    return kind == FILE_UNIX ? 2 : 1;
}

struct file *file_new(struct process *process, enum file_kind kind, int host)
{
    struct file *file = malloc(sizeof *file);
    if (!file || !quota_charge(process->quota, HOST_FILES, host_files(kind))) {
        free(file);
        if (host >= 0)
            close(host);
        return NULL;
    }
    *file = (struct file){.references = 1,
                          .kind = kind,
                          .host = host,
                          .peer = -1,
                          .runtime = process->runtime,
                          .quota = quota_hold(process->quota)};
    return file;
}

void file_put(struct file *file)
{
    if (--file->references)
        return;
    if (file->kind == FILE_UNIX)
        unix_socket_close(file);
    if (file->pipe)
        pipe_close(file);
    if (file->semaphore)
        semaphore_close(file->runtime, file->semaphore);
    if (file->host >= 0)
        close(file->host);
    quota_refund(file->quota, HOST_FILES, host_files(file->kind));
    quota_put(file->quota);
    free(file->path);
    free(file);
}

/* A host descriptor that lasts as long as the file, or a negative errno. */
int file_host(struct file *file)
{
    return file->kind == FILE_PIPE ? pipe_host(file) : file->host >= 0 ? file->host : -EBADF;
}

static struct descriptor *find_locked(const struct process *process, int fd)
{
    bool open = fd >= 0 && fd < process->descriptor_count && process->descriptors[fd].file;
    return open ? &process->descriptors[fd] : NULL;
}

struct file *descriptor_get(struct process *process, int fd)
{
    mutex_lock(&process->files_lock);
    const struct descriptor *descriptor = find_locked(process, fd);
    struct file *file = descriptor ? descriptor->file : NULL;
    if (file)
        file->references++;
    mutex_unlock(&process->files_lock);
    return file;
}

static bool grow_locked(struct process *process, int fd)
{
    int old = process->descriptor_count, count = old ? old : 16;
    if (fd < old)
        return true;
    while (count <= fd)
        count *= 2;
    struct descriptor *table = realloc(process->descriptors, (size_t)count * sizeof *table);
    if (!table)
        return false;
    memset(table + old, 0, (size_t)(count - old) * sizeof *table);
    process->descriptors = table;
    process->descriptor_count = count;
    return true;
}

static void close_file(struct process *process, struct file *file)
{
    if (file->kind == FILE_REGULAR)
        record_locks_release(process, file);
    file_put(file);
}

/* A NULL file is one that file_new could not make. */
static int install(struct process *process, struct file *file, int fd, bool exact,
                   bool close_on_exec)
{
    if (!file)
        return -ENFILE;
    struct file *old = NULL;
    mutex_lock(&process->files_lock);
    while (!exact && find_locked(process, fd))
        fd++;
    if (fd < 0 || (uint64_t)fd >= process->limits.descriptors) {
        fd = exact ? -EBADF : -EMFILE;
    } else if (!grow_locked(process, fd)) {
        fd = -ENOMEM;
    } else {
        old = process->descriptors[fd].file;
        process->descriptors[fd] = (struct descriptor){file, close_on_exec};
    }
    mutex_unlock(&process->files_lock);
    if (old)
        close_file(process, old);
    if (fd < 0)
        file_put(file);
    return fd;
}

int descriptor_add(struct process *process, struct file *file, int lowest, bool close_on_exec)
{
    return install(process, file, lowest, false, close_on_exec);
}

int descriptor_set(struct process *process, int fd, struct file *file, bool close_on_exec)
{
    return install(process, file, fd, true, close_on_exec);
}

int descriptor_close(struct process *process, int fd)
{
    mutex_lock(&process->files_lock);
    struct descriptor *descriptor = find_locked(process, fd);
    struct file *file = descriptor ? descriptor->file : NULL;
    if (descriptor)
        descriptor->file = NULL;
    mutex_unlock(&process->files_lock);
    if (!file)
        return -EBADF;
    close_file(process, file);
    return 0;
}

int descriptors_inherit(struct process *child, struct process *parent)
{
    mutex_lock(&parent->files_lock);
    bool room = grow_locked(child, parent->descriptor_count - 1);
    for (int fd = 0; room && fd < parent->descriptor_count; fd++)
        if ((child->descriptors[fd] = parent->descriptors[fd]).file)
            child->descriptors[fd].file->references++;
    mutex_unlock(&parent->files_lock);
    return room ? 0 : -ENOMEM;
}

/* For a process in which no thread runs. */
void descriptors_close(struct process *process, bool only_close_on_exec)
{
    for (int fd = 0; fd < process->descriptor_count; fd++) {
        const struct descriptor *descriptor = &process->descriptors[fd];
        if (descriptor->file && (descriptor->close_on_exec || !only_close_on_exec))
            descriptor_close(process, fd);
    }
    if (!only_close_on_exec)
        record_locks_release(process, NULL);
}

long sys_close(struct call *call)
{
    return descriptor_close(call->process, (int)call->a[0]);
}

static struct file *hold(struct file *file)
{
    file->references++;
    return file;
}

long sys_dup(struct call *call)
{
    return descriptor_add(call->process, hold(call->file), 0, false);
}

long sys_dup3(struct call *call)
{
    int fd = (int)call->a[1], flags = call->number == SYS_dup3 ? (int)call->a[2] : 0;
    if (fd == (int)call->a[0] && call->number == SYS_dup2)
        return fd;
    if (fd == (int)call->a[0] || (flags & ~O_CLOEXEC))
        return -EINVAL;
    return descriptor_set(call->process, fd, hold(call->file), flags);
}

/* Returns the old flag, and sets it unless `value` is negative. */
static long close_on_exec(const struct call *call, int value)
{
    mutex_lock(&call->process->files_lock);
    struct descriptor *descriptor = find_locked(call->process, (int)call->a[0]);
    long old = !descriptor ? -EBADF : value < 0 ? descriptor->close_on_exec : 0;
    if (descriptor && value >= 0)
        descriptor->close_on_exec = value;
    mutex_unlock(&call->process->files_lock);
    return old;
}

static long get_flags(const struct file *file)
{
    if (file->kind == FILE_PIPE)
        return (file->end ? O_WRONLY : O_RDONLY) | (file->nonblocking ? O_NONBLOCK : 0);
    long flags = file->host < 0 ? O_RDONLY : host(fcntl(file->host, F_GETFL));
    return flags < 0 ? flags : flags & ~O_NOFOLLOW;
}

/* Not O_ASYNC, which would signal the host. */
static long set_flags(struct file *file, int flags, int which)
{
    if (file->kind == FILE_PIPE)
        return pipe_set_nonblocking(file, flags & O_NONBLOCK);
    long old = get_flags(file);
    if (old < 0 || file->host < 0)
        return old;
    return host(fcntl(file->host, F_SETFL, (old & ~which) | (flags & which)));
}

long sys_fcntl(struct call *call)
{
    int command = (int)call->a[1], argument = (int)call->a[2];
    switch (command) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
        if (argument < 0)
            return -EINVAL;
        return descriptor_add(call->process, hold(call->file), argument,
                              command == F_DUPFD_CLOEXEC);
    case F_GETFD:
        return close_on_exec(call, -1);
    case F_SETFD:
        return close_on_exec(call, argument & FD_CLOEXEC);
    case F_GETFL:
        return get_flags(call->file);
    case F_SETFL:
        return set_flags(call->file, argument, /* a log that the host appends to stays whole */
                         call->file->kind == FILE_REGULAR ? O_NONBLOCK | O_APPEND : O_NONBLOCK);
    case F_GETLK:
    case F_SETLK:
    case F_SETLKW:
    case F_OFD_GETLK:
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
        return record_lock(call->thread, call->file, command, call->a[2]);
    default:
        return -EINVAL;
    }
}

/* A request that only reads the host's state, into `size` bytes. */
static long query(const struct call *call, int file, size_t size)
{
    uint8_t answer[64] = {0};
    if (ioctl(file, (unsigned)call->a[1], answer))
        return -errno;
    return copy_out(call->process, call->a[2], answer, size);
}

long sys_ioctl(struct call *call)
{
    enum { KERNEL_TERMIOS_SIZE = 36 };
    int value;
    switch ((unsigned)call->a[1]) {
    case FIOCLEX:
    case FIONCLEX:
        return close_on_exec(call, (unsigned)call->a[1] == FIOCLEX);
    case FIONBIO:
        return GET(value, call->a[2]) ? -EFAULT
                                      : set_flags(call->file, value ? O_NONBLOCK : 0, O_NONBLOCK);
    case FIONREAD:
        value = file_host(call->file);
        return value < 0 ? value : query(call, value, sizeof(int));
    case TCGETS:
    case TIOCGWINSZ:
        if (call->file->kind != FILE_STREAM)
            return -ENOTTY;
        return query(call, call->file->host,
                     (unsigned)call->a[1] == TCGETS ? KERNEL_TERMIOS_SIZE : sizeof(struct winsize));
    default:
        return -ENOTTY;
    }
}

long add_pair(const struct call *call, struct file *const files[2], uint64_t address, bool cloexec)
{
    int fds[2];
    for (int i = 0; i < 2; i++)
        fds[i] = descriptor_add(call->process, files[i], 0, cloexec);
    int error = fds[0] < 0 ? fds[0] : fds[1] < 0 ? fds[1] : PUT(address, fds);
    for (int i = 0; error && i < 2; i++)
        descriptor_close(call->process, fds[i]);
    return error;
}
