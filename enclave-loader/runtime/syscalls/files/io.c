/* Reading, writing and the other calls on an open file. */
#include "syscalls/calls.h"

#include <sys/statvfs.h>

long after_write(const struct call *call, long result)
{
    if (result == -EPIPE)
        signal_raise(call->thread, SIGPIPE);
    return result;
}

/* The calls that take an offset all have it fourth. */
INLINED long transfer(const struct call *call, bool write, bool at_offset, struct iovec *vectors,
                      int count)
{
    struct io io = {&call->thread->waiter, vectors, count,
                    at_offset ? (int64_t)call->a[3] : AT_POSITION};
    if (at_offset && io.offset < 0)
        return -EINVAL;
    return write ? after_write(call, file_write(call->file, &io)) : file_read(call->file, &io);
}

INLINED long transfer_one(const struct call *call, bool write, bool at_offset)
{
    struct iovec vector = {buffer(call->process, call->a[1], call->a[2]), call->a[2]};
    return vector.iov_base ? transfer(call, write, at_offset, &vector, 1) : -EFAULT;
}

INLINED long transfer_many(const struct call *call, bool write, bool at_offset)
{
    struct iovec vectors[IOV_MAX];
    int count = (int)call->a[2];
    int error = copy_vectors(call->process, vectors, call->a[1], (unsigned)count);
    return error ? error : transfer(call, write, at_offset, vectors, count);
}

long sys_read(struct call *call)
{
    return transfer_one(call, false, call->number == SYS_pread64);
}

long sys_write(struct call *call)
{
    return transfer_one(call, true, call->number == SYS_pwrite64);
}

long sys_readv(struct call *call)
{
    return transfer_many(call, false, call->number == SYS_preadv);
}

long sys_writev(struct call *call)
{
    return transfer_many(call, true, call->number == SYS_pwritev);
}

long sys_sendfile(struct call *call)
{
    int64_t offset;
    if (call->a[2] && GET(offset, call->a[2]))
        return -EFAULT;
    struct file *source = descriptor_get(&call->process->descriptors, (int)call->a[1]);
    if (!source)
        return -EBADF;
    long result = file_send(call->file, source, &call->thread->waiter, call->a[2] ? &offset : NULL,
                            call->a[3]);
    file_put(source);
    return result >= 0 && call->a[2] && PUT(call->a[2], offset) ? -EFAULT
                                                                : after_write(call, result);
}

/* The offset at `address`, or the file's position. */
static int read_offset(const struct call *call, struct file *file, uint64_t address,
                       int64_t *offset)
{
    if (address)
        return GET(*offset, address);
    *offset = FILE_OP(file, seek, -1, 0, SEEK_CUR);
    return 0;
}

static int write_offset(const struct call *call, struct file *file, uint64_t address,
                        int64_t offset)
{
    return address                                        ? PUT(address, offset)
           : FILE_OP(file, seek, 0, offset, SEEK_SET) < 0 ? -EINVAL
                                                          : 0;
}

long sys_copy_file_range(struct call *call)
{
    int64_t start, place;
    struct file *from = call->file,
                *to = descriptor_get(&call->process->descriptors, (int)call->a[2]);
    if (!to)
        return -EBADF;
    long done = read_offset(call, from, call->a[1], &start);
    if (!done && !(done = read_offset(call, to, call->a[3], &place)))
        done = (unsigned)call->a[5]
                   ? -EINVAL
                   : file_copy(to, place, from, start, call->a[4], &call->thread->waiter);
    if (done > 0 && (write_offset(call, from, call->a[1], start + done) ||
                     write_offset(call, to, call->a[3], place + done)))
        done = -EFAULT;
    file_put(to);
    return done;
}

long sys_lseek(struct call *call)
{
    return FILE_OP(call->file, seek, -ESPIPE, (int64_t)call->a[1], (int)call->a[2]);
}

long sys_fstat(struct call *call)
{
    struct stat status;
    int error = file_stat(call->file, &status);
    if (!error)
        file_show_owner(&call->process->user, &status);
    return error ? error : PUT(call->a[1], status);
}

long sys_fstatfs(struct call *call)
{
    enum { FLAGS_ARE_VALID = 0x20 };
    struct statfs status;
    int error = file_statfs(call->file, &status);
    if (call->file->mount && !call->file->changeable)
        status.f_flags |= ST_RDONLY | FLAGS_ARE_VALID;
    return error ? error : PUT(call->a[1], status);
}

long sys_getdents64(struct call *call)
{
    unsigned size = (unsigned)call->a[2];
    void *entries = buffer(call->process, call->a[1], size);
    return entries ? FILE_OP(call->file, list, -ENOTDIR, entries, size) : -EFAULT;
}

long sys_fsync(struct call *call)
{
    return FILE_OP(call->file, sync, -EINVAL, call->number == SYS_fdatasync);
}

long sys_sync_file_range(struct call *call)
{
    enum { WAITS = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WAIT_AFTER };
    int64_t end, offset = (int64_t)call->a[1], size = (int64_t)call->a[2];
    if (((unsigned)call->a[3] & ~(WAITS | SYNC_FILE_RANGE_WRITE)) || offset < 0 || size < 0 ||
        __builtin_add_overflow(offset, size, &end))
        return -EINVAL;
    if (!call->file->ops->sync)
        return -ESPIPE;
    return FILE_OP(call->file, flush, 0, offset, size, (unsigned)call->a[3]);
}

long sys_syncfs(struct call *call)
{
    return call->file->mount ? mount_sync(call->file->mount) : 0;
}

long sys_sync(struct call *call)
{
    for (const struct mount *mount = call->process->view.mounts->list; mount; mount = mount->next)
        mount_sync(mount);
    return 0;
}

long sys_ftruncate(struct call *call)
{
    int64_t size = (int64_t)call->a[1];
    bool may = size >= 0 && file_writable(call->file);
    return may ? FILE_OP(call->file, truncate, -EINVAL, size) : -EINVAL;
}

long sys_fallocate(struct call *call)
{
    if (!file_writable(call->file))
        return -EBADF;
    return FILE_OP(call->file, allocate, -EINVAL, &call->thread->waiter, (int)call->a[1],
                   (int64_t)call->a[2], (int64_t)call->a[3]);
}

long sys_fadvise64(struct call *call)
{
    return FILE_OP(call->file, advise, call->file->ops->seek ? 0 : -ESPIPE, (int64_t)call->a[1],
                   (int64_t)call->a[2], (int)call->a[3]);
}
