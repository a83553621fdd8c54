/* Open files and directories of an image. */
#include "fs/encrypted/mirror.h"
#include "fs/listing.h"

#include <string.h>
#include <sys/ioctl.h>

enum { MAX_TRANSFER = 0x7ffff000, ALLOCATION_STEP = 16 << 20, MAGIC = 0x4f436673 };

struct open_inode {
    struct listing listing; /* a regular file uses its position, under the inode's mutex */
    struct inode *inode;
};

#define OWN(file) ((struct open_inode *)(file))
#define INODE(file) (OWN(file)->inode)
#define VOLUME(file) (INODE(file)->volume)

/* Passes `result` on, and tells the watchers unless that is an error. */
static long note(struct file *file, long result, uint32_t event)
{
    if (result >= 0)
        inode_notify(INODE(file), event);
    return result;
}

static int any_stat(struct file *file, struct stat *status)
{
    return volume_stat(VOLUME(file), INODE(file)->number, status);
}

static int any_statfs(struct file *file, struct statfs *status)
{
    struct statvfs space;
    int error = efs_statvfs(VOLUME(file)->fs, &space);
    if (error)
        return error;
    status->f_type = MAGIC;
    status->f_blocks = space.f_blocks;
    status->f_bfree = space.f_bfree;
    status->f_bavail = space.f_bavail;
    status->f_files = space.f_files;
    status->f_ffree = space.f_ffree;
    return 0;
}

static int any_change(struct file *file, const struct caller *caller, const struct change *change)
{
    struct stat status;
    volume_will_change(VOLUME(file));
    mutex_lock(&VOLUME(file)->mutex);
    int event = any_stat(file, &status);
    event = event ? event : volume_change_locked(VOLUME(file), &status, caller, change);
    mutex_unlock(&VOLUME(file)->mutex);
    return event < 0 ? event : (int)note(file, 0, (uint32_t)event);
}

static int any_sync(struct file *file, bool only_data UNUSED)
{
    if (VOLUME(file)->mount.read_only)
        return 0;
    int error = mirror_write_back(INODE(file)), failure = efs_sync(VOLUME(file)->fs);
    return failure ? failure : error ? error : atomic_exchange(&INODE(file)->lost, 0);
}

static int any_advise(struct file *file UNUSED, int64_t offset UNUSED, int64_t size, int advice)
{
    return size < 0 || (unsigned)advice > POSIX_FADV_NOREUSE ? -EINVAL : 0;
}

static void path_close(struct file *file)
{
    inode_put(INODE(file));
}

static void any_close(struct file *file)
{
    note(file, 0, file_writable(file) ? IN_CLOSE_WRITE : IN_CLOSE_NOWRITE);
    path_close(file);
}

static int any_open_again(struct file *file, int flags, struct quota *quota, struct file **again)
{
    mutex_lock(&VOLUME(file)->mutex);
    inode_hold_locked(INODE(file));
    mutex_unlock(&VOLUME(file)->mutex);
    return inode_open(again, INODE(file), file->mode, flags, quota);
}

/* For exec. */
static int path_reopen(struct file *file, struct quota *quota, struct file **again)
{
    return S_ISREG(file->mode) ? any_open_again(file, O_RDONLY, quota, again) : -EACCES;
}

#define PATH_OPS .stat = any_stat, .statfs = any_statfs, .change = any_change
#define OPEN_OPS                                                                                   \
    PATH_OPS, .sync = any_sync, .advise = any_advise, .takes_locks = true, .close = any_close

static const struct file_ops path_ops = {PATH_OPS, .reopen = path_reopen, .close = path_close};

/* ---- Directories ----------------------------------------------------------------------------- */

struct batch {
    struct listing *listing;
    char *entries;
    unsigned size, done;
    int error;
};

static bool take_entry(void *context, const struct efs_entry *entry)
{
    struct batch *batch = context;
    struct listed found = {entry->next - 1, entry->inode, entry->type, ""};
    memcpy(found.name, entry->name, strnlen(entry->name, NAME_MAX));
    int size = listing_put(&found, batch->entries + batch->done, batch->size - batch->done);
    if (size < 0) {
        batch->error = size;
        return false;
    }
    batch->done += (unsigned)size;
    batch->listing->position = entry->next;
    return true;
}

static long directory_list(struct file *file, void *entries, unsigned size)
{
    struct batch batch = {&OWN(file)->listing, entries, size, 0, 0};
    struct stat status;
    int error = any_stat(file, &status);
    if (error || !status.st_nlink)
        return error ? error : -ENOENT;
    mutex_lock(&batch.listing->mutex);
    error = efs_list(VOLUME(file)->fs, INODE(file)->number, batch.listing->position, take_entry, &batch);
    mutex_unlock(&batch.listing->mutex);
    return note(file, batch.done ? (long)batch.done : error ? error : batch.error, IN_ACCESS);
}

static const struct file_ops directory_ops = {OPEN_OPS, .list = directory_list, .seek = listing_seek};

/* ---- Regular files --------------------------------------------------------------------------- */

/* These two use up the vectors, which hold at least `size` bytes. */
static int copy(struct io *io, char *bytes, size_t size, bool inward)
{
    for (size_t step; size; bytes += step, size -= step) {
        while (!io->vectors->iov_len)
            io->vectors++;
        char *theirs = io->vectors->iov_base;
        step = io->vectors->iov_len < size ? io->vectors->iov_len : size;
        if (!platform_copy(inward ? bytes : theirs, inward ? theirs : bytes, step))
            return -EFAULT;
        *io->vectors = (struct iovec){theirs + step, io->vectors->iov_len - step};
    }
    return 0;
}

static int copy_in(void *io, void *bytes, size_t size)
{
    return copy(io, bytes, size, true);
}

static int copy_out(void *io, void *bytes, size_t size)
{
    return copy(io, bytes, size, false);
}

static long transfer(struct file *file, const struct io *io, bool writes)
{
    struct inode *inode = INODE(file);
    struct io rest = *io;
    uint64_t size = io_size(io);
    struct efs_io request = {.copy = writes ? copy_in : copy_out,
                             .context = &rest,
                             .size = size < MAX_TRANSFER ? size : MAX_TRANSFER,
                             .append = writes && (file->flags & O_APPEND)};
    if (!size)
        return 0;
    mutex_lock(&inode->mutex);
    request.offset = io->offset == AT_POSITION ? OWN(file)->listing.position : io->offset;
    long done = request.offset < 0 || request.offset > INT64_MAX - (int64_t)request.size ? -EINVAL
                : inode->mirror ? (writes ? mirror_write : mirror_read)(inode, &request)
                                : (writes ? efs_write_io : efs_read_io)(inode->volume->fs,
                                                                        inode->number, &request);
    if (done > 0 && io->offset == AT_POSITION)
        OWN(file)->listing.position = request.offset;
    mutex_unlock(&inode->mutex);
    return done ? note(file, done, writes ? IN_MODIFY : IN_ACCESS) : 0;
}

static long regular_read(struct file *file, struct io *io)
{
    return transfer(file, io, false);
}

static long regular_write(struct file *file, struct io *io)
{
    long done = transfer(file, io, true);
    int error = done > 0 && (file->flags & O_DSYNC) ? efs_sync(VOLUME(file)->fs) : 0;
    return error ? error : done;
}

static int64_t seek_locked(struct file *file, int64_t offset, int whence)
{
    struct inode *inode = INODE(file);
    struct stat status = {0};
    if (whence == SEEK_DATA || whence == SEEK_HOLE) {
        int error = offset < 0 ? -ENXIO : inode->mirror ? mirror_settle(inode) : 0;
        return error ? error : efs_seek(inode->volume->fs, inode->number, offset, whence);
    }
    int error = whence == SEEK_END ? any_stat(file, &status) : (unsigned)whence > SEEK_END ? -EINVAL : 0;
    int64_t base = whence == SEEK_CUR ? OWN(file)->listing.position : status.st_size;
    return error ? error : __builtin_add_overflow(base, offset, &offset) || offset < 0 ? -EINVAL : offset;
}

static long regular_seek(struct file *file, int64_t offset, int whence)
{
    mutex_lock(&INODE(file)->mutex);
    if ((offset = seek_locked(file, offset, whence)) >= 0)
        OWN(file)->listing.position = offset;
    mutex_unlock(&INODE(file)->mutex);
    return offset;
}

static int regular_truncate(struct file *file, int64_t size)
{
    struct inode *inode = INODE(file);
    const struct efs_change change = {.what = EFS_SIZE, .size = size};
    mutex_lock(&inode->mutex);
    int error = efs_change(inode->volume->fs, inode->number, &change, NULL);
    if (!error && inode->mirror)
        error = mirror_follow(inode, 0, 0);
    mutex_unlock(&inode->mutex);
    return (int)note(file, error, IN_MODIFY);
}

static int allocate_part(struct file *file, int mode, int64_t offset, int64_t size)
{
    struct inode *inode = INODE(file);
    bool zeros = mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE);
    mutex_lock(&inode->mutex);
    int error = efs_allocate(inode->volume->fs, inode->number, mode, offset, size);
    if (!error && inode->mirror)
        error = mirror_follow(inode, offset, zeros && size <= INT64_MAX - offset ? offset + size : 0);
    mutex_unlock(&inode->mutex);
    return error;
}

/*
 * To allocate is to write zeros, which may take minutes, so it goes in steps and can be interrupted.
 * Not in its first second, or frequent signals would keep it from getting anywhere.
 */
static int regular_allocate(struct file *file, const struct waiter *waiter, int mode, int64_t offset,
                            int64_t size)
{
    struct statfs space = {0};
    struct stat status;
    if ((mode & FALLOC_FL_PUNCH_HOLE) || size <= ALLOCATION_STEP || offset < 0 ||
        size > EFS_MAX_FILE - offset)
        return (int)note(file, allocate_part(file, mode, offset, size), IN_MODIFY);
    int error = any_statfs(file, &space);
    if (!error && !(error = any_stat(file, &status)) &&
        (uint64_t)size > space.f_bfree * EFS_BLOCK + (uint64_t)status.st_blocks * 512)
        error = -ENOSPC;
    const int64_t patience = platform_now(CLOCK_MONOTONIC) + SECOND;
    for (; !error && size > 0; offset += ALLOCATION_STEP, size -= ALLOCATION_STEP)
        error = waiter_interrupted(waiter) && platform_now(CLOCK_MONOTONIC) > patience
                    ? -EINTR
                    : allocate_part(file, mode, offset, size < ALLOCATION_STEP ? size : ALLOCATION_STEP);
    return (int)note(file, error, IN_MODIFY);
}

static int regular_query(struct file *file, unsigned request, void *answer)
{
    struct stat status;
    int error = request == FIONREAD ? any_stat(file, &status) : -ENOTTY;
    if (!error)
        *(int *)answer = (int)(status.st_size - regular_seek(file, 0, SEEK_CUR));
    return error;
}

static int regular_lend(struct file *file, const struct part *part, struct quota *quota,
                        struct file **loan)
{
    return mirror_lend(INODE(file), file, part, quota, loan);
}

static const struct file_ops regular_ops = {
    OPEN_OPS,
    .read = regular_read,
    .write = regular_write,
    .seek = regular_seek,
    .truncate = regular_truncate,
    .allocate = regular_allocate,
    .query = regular_query,
    .lend = regular_lend,
    .open_again = any_open_again,
};

int inode_open(struct file **file, struct inode *inode, unsigned mode, int flags,
               struct quota *quota)
{
    struct open_inode *own = file_new(&path_ops, sizeof *own, quota, flags & O_ACCMODE);
    if (!own) {
        inode_put(inode);
        return -ENFILE;
    }
    *file = &own->listing.file;
    own->inode = inode;
    (*file)->node = (intptr_t)inode->number;
    (*file)->identity = (struct identity){inode->volume->mount.identity.device, inode->number};
    (*file)->mode = mode;
    if (flags & O_PATH)
        return 0;

    int error = S_ISREG(mode) || S_ISDIR(mode) ? 0 : -ENXIO;
    if (!error) {
        (*file)->ops = S_ISREG(mode) ? &regular_ops : &directory_ops;
        if (file_writable(*file) || (flags & O_TRUNC))
            volume_will_change(inode->volume);
        note(*file, 0, IN_OPEN);
        error = S_ISREG(mode) && (flags & O_TRUNC) ? regular_truncate(*file, 0) : 0;
    }
    if (error)
        file_put(*file);
    return error;
}
