/* Reading, writing and the other calls on an open file. */
#include "syscalls/calls.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/statfs.h>
#include <unistd.h>

long after_write(const struct call *call, long result)
{
    if (result == -EPIPE)
        signal_raise(call->thread, SIGPIPE);
    return result;
}

/* The host's call has the same number, and its fourth argument is an offset or unused. */
static long transfer(const struct call *call, bool write, struct iovec *vectors, int count)
{
    struct file *file = call->file;
    long number = (long)call->number;
    bool vectored = number == SYS_readv || number == SYS_writev || number == SYS_preadv ||
                    number == SYS_pwritev;
    long result;
    if (file->kind == FILE_PIPE) {
        bool at_offset = number != SYS_read && number != SYS_write && number != SYS_readv &&
                         number != SYS_writev;
        result = at_offset ? -ESPIPE : pipe_transfer(call->thread, file, write, vectors, count);
    } else if (file->host < 0) {
        result = file->kind == FILE_DIRECTORY && !write ? -EISDIR : -EBADF;
    } else if (file->kind == FILE_UNIX && !file->connected) {
        result = -ENOTCONN;
    } else {
        result = blocking(call, number, file->host, (long)(vectored ? vectors : vectors->iov_base),
                          vectored ? count : (long)vectors->iov_len, (long)call->a[3]);
    }
    return after_write(call, result);
}

static long transfer_one(const struct call *call, bool write)
{
    struct iovec vector = {buffer(call->process, call->a[1], call->a[2]), call->a[2]};
    return vector.iov_base ? transfer(call, write, &vector, 1) : -EFAULT;
}

static long transfer_many(const struct call *call, bool write)
{
    struct iovec vectors[IOV_MAX];
    int count = (int)call->a[2];
    int error = copy_vectors(call->process, vectors, call->a[1], (unsigned)count);
    return error ? error : transfer(call, write, vectors, count);
}

long sys_read(struct call *call)
{
    return transfer_one(call, false);
}

long sys_write(struct call *call)
{
    return transfer_one(call, true);
}

long sys_readv(struct call *call)
{
    return transfer_many(call, false);
}

long sys_writev(struct call *call)
{
    return transfer_many(call, true);
}

long sys_sendfile(struct call *call)
{
    off_t offset;
    if (call->a[2] && GET(offset, call->a[2]))
        return -EFAULT;
    struct file *source = descriptor_get(call->process, (int)call->a[1]);
    if (!source)
        return -EBADF;
    long result = source->kind != FILE_REGULAR                              ? -EINVAL
                  : call->file->kind == FILE_UNIX && !call->file->connected ? -ENOTCONN
                                                                            : file_host(call->file);
    if (result >= 0)
        result = blocking(call, SYS_sendfile, result, source->host, call->a[2] ? (long)&offset : 0,
                          (long)call->a[3]);
    file_put(source);
    return result >= 0 && call->a[2] && PUT(call->a[2], offset) ? -EFAULT
                                                                : after_write(call, result);
}

long sys_lseek(struct call *call)
{
    struct file *file = call->file;
    if (file->host >= 0)
        return host(lseek(file->host, (off_t)call->a[1], (int)call->a[2]));
    if (file->kind != FILE_DIRECTORY)
        return -ESPIPE;
    if ((int)call->a[2] != SEEK_SET || call->a[1] > INT_MAX)
        return -EINVAL;
    file->position = (long)call->a[1];
    return (long)call->a[1];
}

long sys_fstat(struct call *call)
{
    const struct file *file = call->file;
    struct stat status = {.st_nlink = 1, .st_blksize = PAGE};
    if (file->host < 0)
        status.st_mode = file->kind == FILE_PIPE        ? S_IFIFO | 0600
                         : file->kind == FILE_DIRECTORY ? S_IFDIR | 0555
                                                        : S_IFREG | 0600;
    else if (fstat(file->host, &status))
        return -errno;
    return PUT(call->a[1], status);
}

long sys_fstatfs(struct call *call)
{
    struct statfs status = {0};
    return fstatfs(call->file->host, &status) ? -errno : PUT(call->a[1], status);
}

/* The name under `path` through which the grant lies, unless an earlier grant gives it too. */
static size_t listed_name(const struct file *file, const struct grant *grant, const char **name)
{
    if (!(*name = grant_beneath(grant, file->path)))
        return 0;
    size_t length = strcspn(*name, "/");
    for (const struct grant *other = file->runtime->grants; other != grant; other = other->next) {
        const char *same = grant_beneath(other, file->path);
        if (same && strcspn(same, "/") == length && !memcmp(same, *name, length))
            return 0;
    }
    return length <= NAME_MAX ? length : 0;
}

/* Lists a directory that only leads to grants, one entry a call. */
static long list_grants(const struct call *call)
{
    struct file *file = call->file;
    long index = 0;
    for (const struct grant *grant = file->runtime->grants; grant; grant = grant->next) {
        const char *name;
        size_t length = listed_name(file, grant, &name);
        if (index++ < file->position || !length)
            continue;
        struct dirent64 entry;
        memset(&entry, 0, sizeof entry);
        entry.d_ino = (ino64_t)(entry.d_off = index);
        entry.d_reclen = (unsigned short)((offsetof(struct dirent64, d_name) + length + 8) & ~7u);
        memcpy(entry.d_name, name, length);
        if (entry.d_reclen > (unsigned)call->a[2])
            return -EINVAL;
        file->position = index;
        return copy_out(call->process, call->a[1], &entry, entry.d_reclen) ? -EFAULT
                                                                           : entry.d_reclen;
    }
    return 0;
}

long sys_getdents64(struct call *call)
{
    void *entries = buffer(call->process, call->a[1], (unsigned)call->a[2]);
    if (call->file->kind != FILE_DIRECTORY)
        return -ENOTDIR;
    if (!entries)
        return -EFAULT;
    if (call->file->host < 0)
        return list_grants(call);
    return host(syscall(SYS_getdents64, call->file->host, entries, (unsigned)call->a[2]));
}

/* Serves the calls whose other arguments are all plain numbers. */
long sys_fsync(struct call *call)
{
    bool granted = call->file->kind == FILE_REGULAR || call->file->kind == FILE_DIRECTORY;
    bool flushes = call->number == SYS_fsync || call->number == SYS_fdatasync;
    if (call->file->host < 0 || !(granted || flushes))
        return -EINVAL;
    return blocking(call, (long)call->number, call->file->host, (long)call->a[1], (long)call->a[2],
                    (long)call->a[3]);
}

long sys_fchmod(struct call *call)
{
    return call->file->changeable ? host(fchmod(call->file->host, call->a[1] & 01777)) : -EROFS;
}

long sys_eventfd2(struct call *call)
{
    int flags = (int)call->a[1];
    int made = eventfd((unsigned)call->a[0], flags | EFD_CLOEXEC);
    if (made < 0)
        return -errno;
    return descriptor_add(call->process, file_new(call->process, FILE_STREAM, made), 0,
                          flags & EFD_CLOEXEC);
}
