/* Linux never interrupts a call on these, but for one that waits for a lock. */
#include "fs/granted_file.h"

#include "file/host_file.h"
#include "file/lock.h"

static long granted_read(struct file *file, struct io *io)
{
    return platform_file_read(NULL, host_file_handle(file), io->vectors, io->count, io->offset);
}

static long granted_write(struct file *file, struct io *io)
{
    return platform_file_write(NULL, host_file_handle(file), io->vectors, io->count, io->offset);
}

static long granted_write_from(struct file *file, struct waiter *waiter UNUSED, int source,
                               int64_t *offset, size_t size)
{
    return platform_file_send(NULL, host_file_handle(file), source, offset, size);
}

static long granted_list(struct file *file, void *entries, unsigned size)
{
    return platform_file_list(host_file_handle(file), entries, size);
}

static int granted_truncate(struct file *file, int64_t size)
{
    return platform_file_truncate(host_file_handle(file), size);
}

static int granted_allocate(struct file *file, const struct waiter *waiter UNUSED, int mode,
                            int64_t offset, int64_t size)
{
    return platform_file_allocate(host_file_handle(file), mode, offset, size);
}

static int granted_advise(struct file *file, int64_t offset, int64_t size, int advice)
{
    return platform_file_advise(host_file_handle(file), offset, size, advice);
}

static int granted_stat(struct file *file, struct stat *status)
{
    return hide_mark(host_file_stat(file, status), status);
}

/*
 * The host's owners never change, so this succeeds only if a `stat` by the new owner agrees. That
 * holds for any user to whom root gives a file of the loader's, as nginx does for its workers.
 */
static int granted_chown(const struct caller *caller, struct stat status,
                         const struct change *change)
{
    bool is_loaders = status.st_uid == caller->user->host_uid;
    file_show_owner(caller->user, &status);
    bool user_agrees = change->user == KEEP_ID || change->user == status.st_uid || is_loaders;
    bool group_agrees = change->group == KEEP_ID || change->group == status.st_gid;
    return may_chown(caller, &status, change) && user_agrees && group_agrees ? 0 : -EPERM;
}

int granted_change(int handle, const struct caller *caller, const struct change *change)
{
    struct stat status;
    if (change->what == CHANGE_TIMES)
        return platform_file_set_times(handle, change->times);
    int error = platform_file_stat(handle, &status);
    if (error || change->what == CHANGE_OWNER)
        return error ? error : granted_chown(caller, status, change);
    unsigned mark = S_ISFIFO(status.st_mode) ? S_ISVTX : 0;
    return S_ISLNK(status.st_mode)
               ? -EOPNOTSUPP
               : platform_file_chmod(handle, (change->mode & ~mark) | (status.st_mode & mark));
}

int granted_sync(const struct mount *mount)
{
    int handle = platform_file_reopen((int)mount->root, O_RDONLY);
    if (handle < 0)
        return handle;
    int error =
        mount->is_one_file ? platform_file_sync(handle, false) : platform_file_sync_all(handle);
    platform_file_close(handle);
    return error;
}

static int granted_flush(struct file *file, int64_t offset, int64_t size, unsigned flags)
{
    return platform_file_flush(host_file_handle(file), offset, size, flags);
}

static int granted_file_change(struct file *file, const struct caller *caller,
                               const struct change *change)
{
    return granted_change(host_file_handle(file), caller, change);
}

static int granted_open_again(struct file *file, int flags, struct quota *quota, struct file **copy)
{
    return granted_file_new(copy, quota, platform_file_reopen(host_file_handle(file), flags),
                            false);
}

static int granted_backing(struct file *file, bool shared UNUSED)
{
    return host_file_handle(file);
}

/* For writing too if it may, since the copy takes the locks of all the process's descriptors. */
static int granted_reopen(struct file *file, struct quota *quota, struct file **copy)
{
    int handle = file->changeable ? platform_file_reopen(host_file_handle(file), O_RDWR) : -EROFS;
    if (handle < 0)
        handle = platform_file_reopen(host_file_handle(file), file->flags & O_ACCMODE);
    return host_file_new(copy, file->ops, sizeof(struct host_file), quota, 0, handle);
}

static int granted_lock(struct file *file, const struct waiter *waiter,
                        const struct lock_request *request)
{
    const struct cpu *cpu = waiter ? waiter->cpu : NULL;
    const struct flock lock = lock_to_flock(request);
    return request->whole_file ? platform_file_lock_whole(cpu, host_file_handle(file), lock.l_type)
                               : platform_file_lock_range(cpu, host_file_handle(file), &lock);
}

static int granted_test_lock(struct file *file, struct lock_request *request)
{
    struct flock lock = lock_to_flock(request);
    int error = platform_file_test_range(host_file_handle(file), &lock);
    request->pid = -1; /* the host's process IDs mean nothing here */
    return error ? error : lock_from_flock(request, &lock, 0);
}

#define GRANTED_OPS                                                                                \
    .stat = granted_stat, .statfs = host_file_statfs, .query = host_file_query,                    \
    .close = host_file_close, .seek = host_file_seek, .sync = host_file_sync,                      \
    .set_flag = host_file_set_flag, .advise = granted_advise, .change = granted_file_change,       \
    .takes_locks = true, .reopen = granted_reopen, .lock = granted_lock,                           \
    .test_lock = granted_test_lock

static const struct file_ops regular_ops = {
    GRANTED_OPS,
    .read = granted_read,
    .write = granted_write,
    .write_from = granted_write_from,
    .truncate = granted_truncate,
    .allocate = granted_allocate,
    .backing = granted_backing,
    .flush = granted_flush,
    .open_again = granted_open_again,
};

static const struct file_ops directory_ops = {GRANTED_OPS, .list = granted_list};

int granted_special_new(struct file **file, struct quota *quota, int handle)
{
    static const struct file_ops ops = {.stat = granted_stat,
                                        .statfs = host_file_statfs,
                                        .change = granted_file_change,
                                        .close = host_file_close};
    return host_file_new(file, &ops, sizeof(struct host_file), quota, 0, handle);
}

int granted_file_new(struct file **file, struct quota *quota, int handle, bool is_directory)
{
    int error = host_file_new(file, is_directory ? &directory_ops : &regular_ops,
                              sizeof(struct host_file), quota, 0, handle);
    if (!error && is_directory)
        (*file)->node = handle;
    return error;
}
