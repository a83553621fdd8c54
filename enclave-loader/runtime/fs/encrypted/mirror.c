#include "fs/encrypted/mirror.h"

#include <stdlib.h>
#include <string.h>

enum { STEP = 32 << 10 };

struct range {
    int64_t start, end;
};

/* What one mmap holds, and its forks with it. Its whole range is charged until the last page goes. */
struct loan {
    struct file file;
    struct file *opened; /* held */
    struct inode *inode;
    bool shared;

    /* Under the inode's mutex. */
    struct range range;
    bool stores; /* it is shared, and has been writable */
    struct loan *next;
};

/* It is as long as the file. Outside the loans' ranges it has holes, which mean nothing. */
struct mirror {
    int handle, read_only; /* the second is for those who may not write, or -1 */
    struct loan *loans;    /* by their starts */
};

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t most(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* Cuts the range where it enters or leaves the loans, and says whether what is left lies in them. */
static bool is_lent(const struct mirror *mirror, bool only_stores, struct range *range)
{
    int64_t reach = range->start;
    for (const struct loan *loan = mirror->loans; loan && reach < range->end; loan = loan->next) {
        if (only_stores && !loan->stores)
            continue;
        if (loan->range.start > reach) {
            range->end = reach > range->start ? reach : least(range->end, loan->range.start);
            return reach > range->start;
        }
        reach = most(reach, loan->range.end);
    }
    range->end = reach > range->start ? least(reach, range->end) : range->end;
    return reach > range->start;
}

static long get(const struct inode *inode, void *bytes, int64_t size, int64_t offset)
{
    const struct iovec vector = {bytes, (size_t)size};
    return platform_file_read(NULL, inode->mirror->handle, &vector, 1, offset);
}

static int put(const struct inode *inode, void *bytes, int64_t size, int64_t offset)
{
    const struct iovec vector = {bytes, (size_t)size};
    long done = platform_file_write(NULL, inode->mirror->handle, &vector, 1, offset);
    return done == size ? 0 : done < 0 ? (int)done : -ENOMEM;
}

static int punch(const struct inode *inode, struct range range)
{
    return platform_file_allocate(inode->mirror->handle, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                  range.start, range.end - range.start);
}

/* Calls `act` for each part of the range that lies in the loans, or for each that does not. */
enum which { NOT_LENT, LENT, STORED_TO };
static int for_parts(const struct inode *inode, struct range range, enum which which,
                     int (*act)(const struct inode *, struct range))
{
    int error = 0;
    for (struct range part = range; !error && part.start < part.end;
         part = (struct range){part.end, range.end})
        if (is_lent(inode->mirror, which == STORED_TO, &part) == (which != NOT_LENT))
            error = act(inode, part);
    return error;
}

/* ---- Between the image and the mirror. Both skip the holes. ---------------------------------- */

static int fetch(const struct inode *inode, struct range range)
{
    char bytes[STEP];
    struct efs *fs = inode->volume->fs;
    for (int64_t at = range.start, got; at < range.end; at += got) {
        if ((at = efs_seek(fs, inode->number, at, SEEK_DATA)) < 0 || at >= range.end)
            return at < 0 && at != -ENXIO ? (int)at : 0;
        got = efs_read(fs, inode->number, bytes, (size_t)least(STEP, range.end - at), at);
        int error = got > 0 ? put(inode, bytes, got, at) : (int)got;
        if (error || !got)
            return error;
    }
    return 0;
}

/* Writes the blocks that differ. */
static int store_step(const struct inode *inode, const char *bytes, int64_t size, int64_t offset)
{
    char old[STEP];
    struct efs *fs = inode->volume->fs;
    long known = efs_read(fs, inode->number, old, (size_t)size, offset);
    for (int64_t at = 0, length; at < size; at += length) {
        length = least(EFS_BLOCK, size - at);
        if (at + length <= known && !memcmp(old + at, bytes + at, (size_t)length))
            continue;
        long done = efs_write(fs, inode->number, bytes + at, (size_t)length, offset + at);
        if (done != length)
            return done < 0 ? (int)done : -ENOSPC;
    }
    return 0;
}

static int store(const struct inode *inode, struct range range)
{
    char bytes[STEP];
    for (int64_t at = range.start, got; at < range.end; at += got) {
        if ((at = platform_file_seek(inode->mirror->handle, at, SEEK_DATA)) < 0 || at >= range.end)
            return at < 0 && at != -ENXIO ? (int)at : 0;
        got = get(inode, bytes, least(STEP, range.end - at), at);
        int error = got > 0 ? store_step(inode, bytes, got, at) : (int)got;
        if (error || !got)
            return error;
    }
    return 0;
}

int mirror_settle(struct inode *inode)
{
    return for_parts(inode, (struct range){0, INT64_MAX}, STORED_TO, store);
}

int mirror_write_back(struct inode *inode)
{
    mutex_lock(&inode->mutex);
    int error = inode->mirror ? mirror_settle(inode) : 0;
    mutex_unlock(&inode->mutex);
    return error;
}

int mirror_follow(struct inode *inode, int64_t zeros_start, int64_t zeros_end)
{
    struct stat status;
    int error = volume_stat(inode->volume, inode->number, &status);
    if (error || (error = platform_file_truncate(inode->mirror->handle, status.st_size)))
        return error;
    return zeros_start < zeros_end ? punch(inode, (struct range){zeros_start, zeros_end}) : 0;
}

/* ---- Reading and writing --------------------------------------------------------------------- */

static long read_stored(const struct inode *inode, struct efs_io *io)
{
    char bytes[EFS_BLOCK];
    long got = get(inode, bytes, least(sizeof bytes, (int64_t)io->size), io->offset);
    int error = got > 0 ? io->copy(io->context, bytes, (size_t)got) : 0;
    io->offset += got > 0 && !error ? got : 0;
    return error ? error : got;
}

long mirror_read(struct inode *inode, struct efs_io *io)
{
    const int64_t start = io->offset, end = start + (int64_t)io->size;
    long got = 1;
    while (io->offset < end && got > 0) {
        struct range part = {io->offset, end};
        bool stored = is_lent(inode->mirror, true, &part);
        io->size = (size_t)(part.end - part.start);
        got = stored ? read_stored(inode, io) : efs_read_io(inode->volume->fs, inode->number, io);
        got = !stored && got > 0 && io->offset < part.end ? 0 : got;
    }
    return io->offset > start ? io->offset - start : least(got, 0);
}

/* Both copies come from one look at the program's memory, which its other threads may change. */
static long write_step(struct inode *inode, struct efs_io *io, int64_t size)
{
    char bytes[EFS_BLOCK];
    const int64_t start = io->offset;
    long done = io->copy(io->context, bytes, (size_t)size);
    if (done || (done = efs_write(inode->volume->fs, inode->number, bytes, (size_t)size, start)) <= 0)
        return done;
    int error = 0;
    for (struct range part = {start, start + done}; !error && part.start < part.end;
         part = (struct range){part.end, start + done})
        if (is_lent(inode->mirror, false, &part))
            error = put(inode, bytes + (part.start - start), part.end - part.start, part.start);
    io->offset += error ? 0 : done;
    return error ? error : done;
}

long mirror_write(struct inode *inode, struct efs_io *io)
{
    struct stat status;
    long done = volume_stat(inode->volume, inode->number, &status);
    if (done)
        return done;
    const int64_t start = io->offset = io->append ? status.st_size : io->offset;
    for (int64_t left = (int64_t)io->size, size = 0; left && done == size; left -= size)
        done = write_step(inode, io, size = least(left, EFS_BLOCK - io->offset % EFS_BLOCK));
    int error = io->offset > status.st_size ? mirror_follow(inode, 0, 0) : 0;
    return error ? error : io->offset > start ? io->offset - start : done;
}

/* ---- Loans. All but the operations need the inode's mutex. ----------------------------------- */

static void free_mirror(struct inode *inode)
{
    if (inode->mirror->handle >= 0)
        platform_file_close(inode->mirror->handle);
    if (inode->mirror->read_only >= 0)
        platform_file_close(inode->mirror->read_only);
    free(inode->mirror);
    inode->mirror = NULL;
}

static int make_mirror(struct inode *inode)
{
    if (!(inode->mirror = malloc(sizeof *inode->mirror)))
        return -ENOMEM;
    *inode->mirror = (struct mirror){.handle = platform_memory_file(false), .read_only = -1};
    int error = inode->mirror->handle < 0 ? inode->mirror->handle : mirror_follow(inode, 0, 0);
    if (error)
        free_mirror(inode);
    return error;
}

/* A loan's start never moves: a mapping only grows at its end. */
static int grow(struct loan *loan, const struct part *part)
{
    const struct range added = {loan->range.end, (int64_t)(part->offset + part->size)};
    if (part->offset > INT64_MAX || part->size > INT64_MAX - part->offset)
        return -EOVERFLOW;
    if (added.start < added.end) {
        if (!quota_charge(loan->file.quota, MEMORY, added.end - added.start))
            return -ENOMEM;
        int error = for_parts(loan->inode, added, NOT_LENT, fetch);
        if (error) {
            for_parts(loan->inode, added, NOT_LENT, punch);
            quota_refund(loan->file.quota, MEMORY, added.end - added.start);
            return error;
        }
        loan->range.end = added.end;
    }
    loan->stores |= loan->shared && part->writable && file_writable(loan->opened);
    return 0;
}

static int loan_extend(struct file *file, const struct part *part)
{
    struct loan *loan = (struct loan *)file;
    mutex_lock(&loan->inode->mutex);
    int error = grow(loan, part);
    mutex_unlock(&loan->inode->mutex);
    return error;
}

static int loan_write_back(struct file *file, const struct part *part, bool durably)
{
    struct inode *inode = ((struct loan *)file)->inode;
    const struct range range = {(int64_t)part->offset, (int64_t)(part->offset + part->size)};
    mutex_lock(&inode->mutex);
    int error = for_parts(inode, range, STORED_TO, store);
    mutex_unlock(&inode->mutex);
    return error || !durably || inode->volume->mount.read_only ? error : efs_sync(inode->volume->fs);
}

/* The host then refuses a mapping, and a later mprotect, that the access mode does not allow. */
static int loan_backing(struct file *file, bool shared UNUSED)
{
    struct loan *loan = (struct loan *)file;
    mutex_lock(&loan->inode->mutex);
    struct mirror *mirror = loan->inode->mirror;
    if (!file_writable(loan->opened) && mirror->read_only < 0)
        mirror->read_only = platform_file_reopen(mirror->handle, O_RDONLY);
    int handle = file_writable(loan->opened) ? mirror->handle : mirror->read_only;
    mutex_unlock(&loan->inode->mutex);
    return handle;
}

static int loan_stat(struct file *file, struct stat *status)
{
    return file_stat(((struct loan *)file)->opened, status);
}

static void end_loan(struct loan *loan)
{
    struct inode *inode = loan->inode;
    int error = loan->stores ? store(inode, loan->range) : 0;
    if (error) {
        inode->lost = inode->volume->lost = error;
        volume_say(inode->volume, "what a program stored in a mapping could not be written back");
    }
    struct loan **link = &inode->mirror->loans;
    while (*link != loan)
        link = &(*link)->next;
    *link = loan->next;
    if (inode->mirror->loans)
        for_parts(inode, loan->range, NOT_LENT, punch);
    else
        free_mirror(inode);
    quota_refund(loan->file.quota, MEMORY, loan->range.end - loan->range.start);
}

static void loan_close(struct file *file)
{
    struct loan *loan = (struct loan *)file;
    if (!loan->opened)
        return;
    mutex_lock(&loan->inode->mutex);
    end_loan(loan);
    mutex_unlock(&loan->inode->mutex);
    file_put(loan->opened);
}

static const struct file_ops loan_ops = {
    .stat = loan_stat,
    .backing = loan_backing,
    .extend = loan_extend,
    .write_back = loan_write_back,
    .close = loan_close,
};

static int begin_loan(struct loan *loan, struct file *opened, const struct part *part)
{
    int error = loan->inode->mirror ? 0 : make_mirror(loan->inode);
    if (error)
        return error;
    struct loan **link = &loan->inode->mirror->loans;
    while (*link && (*link)->range.start < loan->range.start)
        link = &(*link)->next;
    loan->next = *link;
    *link = loan;
    loan->opened = file_hold(opened);
    return grow(loan, part);
}

/* The loan and the open file are each charged one of the host's files: a mirror has two at most. */
int mirror_lend(struct inode *inode, struct file *file, const struct part *part,
                struct quota *quota, struct file **result)
{
    if (!file_readable(file) || (part->shared && part->writable && !file_writable(file)))
        return -EACCES;
    struct loan *loan = file_new(&loan_ops, sizeof *loan, quota, file->flags);
    if (!loan)
        return -ENFILE;
    loan->file.identity = file->identity;
    loan->file.mode = file->mode;
    loan->file.path = file->path ? strdup(file->path) : NULL;
    loan->inode = inode;
    loan->shared = part->shared;
    loan->range = (struct range){(int64_t)part->offset, (int64_t)part->offset};
    mutex_lock(&inode->mutex);
    int error = begin_loan(loan, file, part);
    mutex_unlock(&inode->mutex);
    if (error)
        file_put(&loan->file);
    else
        *result = &loan->file;
    return error;
}
