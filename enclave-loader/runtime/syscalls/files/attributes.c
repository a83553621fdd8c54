/* Reading and changing a file's status, by its path or its descriptor. */
#include "syscalls/files/given.h"

#include <string.h>
#include <sys/sysmacros.h>

/* For the path in a[0] and a[1]. */
static int find_status(const struct call *call, int flags, struct stat *status)
{
    struct given given;
    struct file *file;
    if (flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE))
        return -EINVAL;
    int error = get_or_file(&given, &file, call, call->a[0], call->a[1], flags);
    if (error || !file)
        return error ? error
                     : (int)finish(&given,
                                   fs_stat(given.path, !(flags & AT_SYMLINK_NOFOLLOW), status));
    error = file_stat(file, status);
    file_put(file);
    return error;
}

static int stat_at(const struct call *call, int flags, struct stat *status)
{
    int error = find_status(call, flags, status);
    if (!error)
        file_show_owner(&call->process->user, status);
    return error;
}

long sys_newfstatat(struct call *call)
{
    struct stat status;
    int error = stat_at(call, (int)call->a[3], &status);
    return error ? error : PUT(call->a[2], status);
}

long sys_stat(struct call *call)
{
    return AS(sys_newfstatat, CWD, call->a[0], call->a[1],
              call->number == SYS_lstat ? AT_SYMLINK_NOFOLLOW : 0);
}

static struct statx_timestamp stamp(struct timespec time)
{
    return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec};
}

/* It gives what `stat` does, and says so in the mask. */
long sys_statx(struct call *call)
{
    struct stat file;
    struct statx status;
    int flags = (int)call->a[2];
    bool valid =
        (flags & AT_STATX_SYNC_TYPE) != AT_STATX_SYNC_TYPE && !(call->a[3] & STATX__RESERVED);
    int error = valid ? stat_at(call, flags, &file) : -EINVAL;
    if (error)
        return error;
    memset(&status, 0, sizeof status);
    status.stx_mask = STATX_BASIC_STATS;
    status.stx_blksize = (uint32_t)file.st_blksize;
    status.stx_nlink = (uint32_t)file.st_nlink;
    status.stx_uid = file.st_uid;
    status.stx_gid = file.st_gid;
    status.stx_mode = (uint16_t)file.st_mode;
    status.stx_ino = file.st_ino;
    status.stx_size = (uint64_t)file.st_size;
    status.stx_blocks = (uint64_t)file.st_blocks;
    status.stx_atime = stamp(file.st_atim);
    status.stx_ctime = stamp(file.st_ctim);
    status.stx_mtime = stamp(file.st_mtim);
    status.stx_rdev_major = major(file.st_rdev);
    status.stx_rdev_minor = minor(file.st_rdev);
    status.stx_dev_major = major(file.st_dev);
    status.stx_dev_minor = minor(file.st_dev);
    return PUT(call->a[4], status);
}

long sys_faccessat2(struct call *call)
{
    struct given given;
    int flags = (int)call->a[3];
    int error = flags & ~(AT_EACCESS | AT_SYMLINK_NOFOLLOW)
                    ? -EINVAL
                    : get(&given, call, call->a[0], call->a[1]);
    return error ? error
                 : finish(&given,
                          fs_access(given.path, !(flags & AT_SYMLINK_NOFOLLOW), (int)call->a[2]));
}

long sys_faccessat(struct call *call)
{
    return AS(sys_faccessat2, call->a[0], call->a[1], call->a[2]);
}

long sys_access(struct call *call)
{
    return AS(sys_faccessat2, CWD, call->a[0], call->a[1]);
}

/* Releases the file. */
static long change_file(const struct call *call, struct file *file, const struct change *change)
{
    const struct caller *caller = &call->process->view.caller;
    int error = file->flags & O_PATH ? -EBADF : fs_change_file(file, caller, change);
    file_put(file);
    return error;
}

/* For the path in a[0] and a[1]. */
static long change_at(const struct call *call, int flags, const struct change *change)
{
    struct given given;
    struct file *file;
    if (flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH))
        return -EINVAL;
    int error = get_or_file(&given, &file, call, call->a[0], call->a[1], flags);
    if (error || file)
        return error ? error : change_file(call, file, change);
    return finish(&given, fs_change(given.path, !(flags & AT_SYMLINK_NOFOLLOW), change));
}

long sys_fchmodat(struct call *call)
{
    return change_at(call, 0, &(struct change){CHANGE_MODE, .mode = (unsigned)call->a[2]});
}

long sys_chmod(struct call *call)
{
    return AS(sys_fchmodat, CWD, call->a[0], call->a[1]);
}

long sys_fchmod(struct call *call)
{
    return change_file(call, file_hold(call->file),
                       &(struct change){CHANGE_MODE, .mode = (unsigned)call->a[1]});
}

static struct change new_owner(const uint64_t ids[2])
{
    return (struct change){CHANGE_OWNER, .user = (unsigned)ids[0], .group = (unsigned)ids[1]};
}

long sys_fchownat(struct call *call)
{
    const struct change change = new_owner(call->a + 2);
    return change_at(call, (int)call->a[4], &change);
}

long sys_chown(struct call *call)
{
    return AS(sys_fchownat, CWD, call->a[0], call->a[1], call->a[2],
              call->number == SYS_lchown ? AT_SYMLINK_NOFOLLOW : 0);
}

long sys_fchown(struct call *call)
{
    const struct change change = new_owner(call->a + 1);
    return change_file(call, file_hold(call->file), &change);
}

long sys_utimensat(struct call *call)
{
    struct change change = {CHANGE_TIMES,
                            .times = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_NOW}}};
    if (call->a[2] && GET(change.times, call->a[2]))
        return -EFAULT;
    if (change.times[0].tv_nsec == UTIME_OMIT && change.times[1].tv_nsec == UTIME_OMIT)
        return 0; /* Linux looks no further */
    int flags = (int)call->a[3];
    if (call->a[1] || (int)call->a[0] == AT_FDCWD)
        return change_at(call, flags, &change);
    struct file *file = flags ? NULL : descriptor_get(&call->process->descriptors, (int)call->a[0]);
    return file ? change_file(call, file, &change) : flags ? -EINVAL : -EBADF;
}
