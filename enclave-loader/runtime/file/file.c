/* What all open files share. */
#include "file/file.h"

#include "file/lock.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Major number 4096, which is one more than Linux can give a device. */
#define MADE_UP_DEVICE (UINT64_C(4096) << 32)

enum { BLOCK = 4096, SEND_STEP = 32 << 10, MAX_TRANSFER = 0x7ffff000 };

void *file_new(const struct file_ops *ops, size_t size, struct quota *quota, int flags)
{
    /* Each call changes the count of references, so no two files share a cache line. */
    size = (size + 63) / 64 * 64;
    struct file *file = aligned_alloc(64, size);
    if (!file || !quota_charge(quota, HOST_FILES, 1)) {
        free(file);
        return NULL;
    }
    memset(file, 0, size);
    *file = (struct file){.ops = ops, .references = 1, .flags = flags, .quota = quota_hold(quota)};
    return file;
}

static void refund(struct quota *quota)
{
    quota_refund(quota, HOST_FILES, 1);
    quota_put(quota);
}

void file_put(struct file *file)
{
    if (--file->references)
        return;
    if (file->async)
        file->async->drop(file->async);
    if (file->locks)
        locks_release(file->locks, file, NULL);
    for (struct alias *alias; (alias = file->aliases); free(alias)) {
        file->aliases = alias->next;
        platform_file_close(alias->handle);
        refund(alias->quota);
    }
    if (file->ops->close)
        file->ops->close(file);
    refund(file->quota);
    free(file->path);
    free(file);
}

long file_read(struct file *file, struct io *io)
{
    if (io->offset != AT_POSITION && !file->ops->seek)
        return -ESPIPE;
    if (!file_readable(file))
        return -EBADF;
    return FILE_OP(file, read, file->ops->list ? -EISDIR : -EINVAL, io);
}

long file_write(struct file *file, struct io *io)
{
    if (io->offset != AT_POSITION && !file->ops->seek)
        return -ESPIPE;
    return file_writable(file) ? FILE_OP(file, write, -EINVAL, io) : -EBADF;
}

int file_stat(struct file *file, struct stat *status)
{
    if (file->ops->stat)
        return file->ops->stat(file, status);
    identity_stat(file->identity, file->mode, status);
    return 0;
}

void file_show_owner(const struct user *user, struct stat *status)
{
    if (status->st_dev >= MADE_UP_DEVICE || status->st_uid != user->host_uid)
        return;
    status->st_uid = user->uid.files;
    if (status->st_gid == user->host_gid)
        status->st_gid = user->gid.files;
}

struct identity file_identity(const struct file *file)
{
    struct stat status;
    bool unknown = !file->identity.device && !file->identity.inode && S_ISREG(file->mode);
    return unknown && !file_stat((struct file *)file, &status) ? identity_of(&status) : file->identity;
}

int file_statfs(struct file *file, struct statfs *status)
{
    *status = (struct statfs){.f_bsize = BLOCK, .f_frsize = BLOCK, .f_namelen = NAME_MAX};
    return FILE_OP(file, statfs, 0, status);
}

int file_get_flags(struct file *file)
{
    int flags = file->ops->get_flags ? file->ops->get_flags(file) : file->flags;
    return flags < 0 ? flags : (flags & ~O_ASYNC) | (file->is_async ? O_ASYNC : 0);
}

int file_set_flag(struct file *file, int flag, bool on)
{
    int error = 0;
    mutex_lock(&file->mutex);
    if (file->ops->get_flags || on != !!(file->flags & flag))
        error = FILE_OP(file, set_flag, 0, flag, on);
    if (!error)
        file->flags = on ? file->flags | flag : file->flags & ~flag;
    mutex_unlock(&file->mutex);
    return error;
}

int file_backing(struct file *file, bool shared)
{
    return FILE_OP(file, backing, -ENODEV, shared);
}

int file_map(struct file *file, bool shared)
{
    int handle = file_backing(file, shared);
    int error = handle >= 0 && file->ops->map ? file->ops->map(file) : 0;
    return error ? error : handle;
}

/* Stops at a short write, and between steps for a signal. */
static long send_by_copying(struct file *to, int64_t place, struct file *from, int64_t offset,
                            size_t size, struct waiter *waiter)
{
    uint8_t bytes[SEND_STEP];
    long done = 0;
    while ((size_t)done < size && !(done && waiter_interrupted(waiter))) {
        size_t left = size - (size_t)done;
        struct iovec vector = {.iov_len = left < SEND_STEP ? left : SEND_STEP};
        vector.iov_base = bytes;
        long got = file_read(from, &(struct io){waiter, &vector, 1, offset + done});
        vector = (struct iovec){bytes, (size_t)got};
        int64_t at = place == AT_POSITION ? place : place + done;
        long sent = got > 0 ? file_write(to, &(struct io){waiter, &vector, 1, at}) : got;
        if (sent <= 0)
            return done ? done : sent;
        done += sent;
        if (sent < got)
            break;
    }
    return done;
}

long file_send(struct file *to, struct file *from, struct waiter *waiter, int64_t *offset,
               size_t size)
{
    if (!file_readable(from) || !file_writable(to))
        return -EBADF;
    if (S_ISREG(to->mode) && (to->flags & O_APPEND))
        return -EINVAL;
    int source = to->ops->write_from ? file_backing(from, false) : -ENODEV;
    if (source >= 0 && offset)
        return to->ops->write_from(to, waiter, source, offset, size);

    int64_t start = offset ? *offset : FILE_OP(from, seek, -1, 0, SEEK_CUR), end;
    size = size < MAX_TRANSFER ? size : MAX_TRANSFER;
    if (!from->ops->read || start < 0 || __builtin_add_overflow(start, size, &end))
        return -EINVAL;
    long sent = source >= 0 ? to->ops->write_from(to, waiter, source, &(int64_t){start}, size)
                            : send_by_copying(to, AT_POSITION, from, start, size, waiter);
    if (sent > 0 && offset)
        *offset += sent;
    else if (sent > 0)
        from->ops->seek(from, start + sent, SEEK_SET);
    return sent;
}

long file_copy(struct file *to, int64_t place, struct file *from, int64_t start, size_t size,
               struct waiter *waiter)
{
    struct stat source, target;
    int error = file_stat(from, &source);
    if (error || (error = file_stat(to, &target)))
        return error;
    if (!S_ISREG(source.st_mode) || !S_ISREG(target.st_mode))
        return S_ISDIR(source.st_mode) || S_ISDIR(target.st_mode) ? -EISDIR : -EINVAL;
    if (!file_readable(from) || !file_writable(to) || (file_get_flags(to) & O_APPEND))
        return -EBADF;
    if ((uint64_t)start + size < (uint64_t)start || (uint64_t)place + size < (uint64_t)place)
        return -EOVERFLOW;
    if (start < 0 || place < 0)
        return -EINVAL;
    if (!from->ops->backing && !from->ops->lend && !source.st_size) /* a text, whose size is not known */
        return -EXDEV;
    int64_t count = start < source.st_size ? source.st_size - start : 0;
    count = size < (uint64_t)count ? (int64_t)size : count;
    if (place > INT64_MAX - count)
        return -EFBIG;
    if (identity_equal(identity_of(&source), identity_of(&target)) && place < start + count &&
        start < place + count)
        return -EINVAL;
    return send_by_copying(to, place, from, start,
                           count < MAX_TRANSFER ? (size_t)count : MAX_TRANSFER, waiter);
}

struct identity identity_new(void)
{
    static _Atomic uint64_t last;
    return (struct identity){MADE_UP_DEVICE, ++last};
}

uint64_t device_new(void)
{
    static _Atomic uint32_t last;
    return MADE_UP_DEVICE + 1 + last++ % INT32_MAX;
}

void identity_stat(struct identity identity, unsigned mode, struct stat *status)
{
    *status = (struct stat){.st_dev = identity.device,
                            .st_ino = identity.inode,
                            .st_mode = mode,
                            .st_nlink = 1,
                            .st_blksize = BLOCK};
}
