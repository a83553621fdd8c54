#include "fs/memory/content.h"

#include "base/log.h"

#include <stdlib.h>
#include <unistd.h>

enum { BLOCK = 4096, MAX_TRANSFER = 0x7ffff000, MANY_HANDLES = 32, SMALL = 256 << 10 };

/* So that no sum of sizes overflows. */
#define MAX_SIZE (INT64_C(1) << 61)

static int64_t round_up(int64_t size)
{
    return (size + BLOCK - 1) & -BLOCK;
}

static int64_t most(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static bool charge_locked(struct content *content, int64_t total)
{
    if (total > content->charged &&
        !quota_charge(content->quota, MEMORY, total - content->charged)) {
        explain("the files in memory are at their limit: raise --memory and --total-memory");
        return false;
    }
    if (total < content->charged)
        quota_refund(content->quota, MEMORY, content->charged - total);
    content->charged = total;
    return true;
}

/* The most that it could cost once these bytes exist. */
static int64_t cost_locked(const struct content *content, int64_t start, int64_t end)
{
    int64_t all = round_up(most(content->reach, end));
    int64_t added = start < end ? round_up(end) - (start & -BLOCK) : 0;
    return most(content->charged, content->mappers ? all : least(all, content->charged + added));
}

static bool reserve_locked(struct content *content, int64_t start, int64_t end)
{
    if (!charge_locked(content, cost_locked(content, start, end)))
        return false;
    content->reach = most(content->reach, end);
    return true;
}

/* Asks the host what exists, and gives back the rest of the charge. */
static void settle_locked(struct content *content)
{
    struct stat status;
    if (platform_file_stat(content->handle, &status))
        return;
    content->size = status.st_size;
    content->stored = status.st_blocks * 512;
    charge_locked(content, most(content->stored, content->mappers ? round_up(content->reach) : 0));
}

/* ---- A small file that nobody has open gives up its handle, of which the host has few. ------- */

static void drop_handle(struct content *content)
{
    platform_file_close(content->handle);
    quota_refund(content->quota, HOST_FILES, 1);
    content->has_handle = false;
}

static void park_locked(struct content *content)
{
    size_t size = (size_t)content->size;
    if (size > SMALL || content->charged != round_up(content->size) ||
        quota_used(content->quota, HOST_FILES) <
            least(MANY_HANDLES, content->quota->limit[HOST_FILES] / 2))
        return;
    char *bytes = malloc(size + 1);
    if (!bytes || platform_file_read(NULL, content->handle, &(struct iovec){bytes, size}, 1, 0) !=
                      (long)size) {
        free(bytes);
        return;
    }
    content->parked = bytes;
    content->reach = content->size;
    drop_handle(content);
}

static int unpark_locked(struct content *content)
{
    const struct iovec bytes = {content->parked, (size_t)content->size};
    if (!quota_charge(content->quota, HOST_FILES, 1))
        return -ENFILE;
    if ((content->handle = platform_memory_file(content->sealable)) < 0) {
        quota_refund(content->quota, HOST_FILES, 1);
        return content->handle;
    }
    content->has_handle = true;
    if (content->size &&
        platform_file_write(NULL, content->handle, &bytes, 1, 0) != content->size) {
        drop_handle(content);
        return -ENOMEM;
    }
    free(content->parked);
    content->parked = NULL;
    return 0;
}

int content_open(struct content *content)
{
    mutex_lock(&content->mutex);
    int error = content->has_handle ? 0 : unpark_locked(content);
    content->opens += !error;
    mutex_unlock(&content->mutex);
    return error;
}

void content_close(struct content *content, bool was_mapped, bool has_name)
{
    mutex_lock(&content->mutex);
    if (was_mapped && !--content->mappers)
        settle_locked(content);
    if (!--content->opens && has_name)
        park_locked(content);
    mutex_unlock(&content->mutex);
}

void content_free(struct content *content)
{
    if (content->has_handle)
        drop_handle(content);
    free(content->parked);
    charge_locked(content, 0);
}

/* ---- Using it -------------------------------------------------------------------------------- */

long content_read(struct content *content, struct io *io, int64_t *position)
{
    if (io->offset != AT_POSITION)
        return platform_file_read(NULL, content->handle, io->vectors, io->count, io->offset);
    mutex_lock(&content->mutex);
    long done = platform_file_read(NULL, content->handle, io->vectors, io->count, *position);
    *position += most(done, 0);
    mutex_unlock(&content->mutex);
    return done;
}

static void shorten(struct io *io, size_t size)
{
    for (int i = 0; i < io->count; size -= io->vectors[i++].iov_len)
        if (io->vectors[i].iov_len > size)
            io->vectors[i].iov_len = size;
}

/* Near the limit it writes what there is room for. */
static long write_locked(struct content *content, struct io *io, int64_t start, int64_t size)
{
    int64_t before = content->charged, end = start + size;
    if (!reserve_locked(content, start, end)) {
        int64_t room = quota_room(content->quota, MEMORY) & -BLOCK;
        end = least(end, round_up(end) - (cost_locked(content, start, end) - before - room));
        if (end <= start || !reserve_locked(content, start, end))
            return -ENOSPC;
    }
    shorten(io, (size_t)(end - start));
    long done = platform_file_write(NULL, content->handle, io->vectors, io->count, start);
    if (content->charged != before)
        settle_locked(content);
    else if (done > 0)
        content->size = most(content->size, start + done);
    return done;
}

long content_write(struct content *content, struct io *io, int64_t *position, bool append)
{
    int64_t size = least((int64_t)io_size(io), MAX_TRANSFER);
    mutex_lock(&content->mutex);
    int64_t start = append ? content->size : io->offset == AT_POSITION ? *position : io->offset;
    long done = !size ? 0 : start > MAX_SIZE ? -EFBIG : write_locked(content, io, start, size);
    if (done > 0 && io->offset == AT_POSITION)
        *position = start + done;
    mutex_unlock(&content->mutex);
    return done;
}

long content_seek(struct content *content, int64_t offset, int whence, int64_t *position)
{
    mutex_lock(&content->mutex);
    int64_t base = whence == SEEK_CUR ? *position : whence == SEEK_END ? content->size : 0;
    if ((unsigned)whence > SEEK_END)
        offset = platform_file_seek(content->handle, offset, whence);
    else if (__builtin_add_overflow(base, offset, &offset) || offset < 0)
        offset = -EINVAL;
    *position = offset < 0 ? *position : offset;
    mutex_unlock(&content->mutex);
    return offset;
}

int content_truncate(struct content *content, int64_t size)
{
    if (size > MAX_SIZE)
        return -EFBIG;
    mutex_lock(&content->mutex);
    bool shrinks = size <= content->size;
    int64_t reach = content->reach;
    int error = shrinks || reserve_locked(content, size, size)
                    ? platform_file_truncate(content->handle, size)
                    : -ENOSPC;
    content->reach = error ? reach : shrinks ? size : content->reach;
    settle_locked(content);
    mutex_unlock(&content->mutex);
    return error;
}

int content_allocate(struct content *content, int mode, int64_t offset, int64_t size)
{
    if (offset < 0 || size <= 0)
        return -EINVAL;
    if (offset > MAX_SIZE || size > MAX_SIZE - offset)
        return -EFBIG;
    mutex_lock(&content->mutex);
    int error = (mode & FALLOC_FL_PUNCH_HOLE) || reserve_locked(content, offset, offset + size)
                    ? platform_file_allocate(content->handle, mode, offset, size)
                    : -ENOSPC;
    settle_locked(content);
    mutex_unlock(&content->mutex);
    return error;
}

static bool was_written_locked(struct content *content)
{
    struct stat status;
    const struct timespec old = content->written;
    if (platform_file_stat(content->handle, &status))
        return false;
    content->stored = status.st_blocks * 512;
    content->written = status.st_mtim;
    return old.tv_sec != status.st_mtim.tv_sec || old.tv_nsec != status.st_mtim.tv_nsec;
}

bool content_was_written(struct content *content, struct timespec *when)
{
    if (!content->mappers)
        return false;
    mutex_lock(&content->mutex);
    bool written = content->mappers && was_written_locked(content);
    *when = content->written;
    mutex_unlock(&content->mutex);
    return written;
}

int content_map(struct content *content, bool *mapped)
{
    mutex_lock(&content->mutex);
    if (!*mapped && charge_locked(content, most(content->charged, round_up(content->reach)))) {
        if (!content->mappers++)
            was_written_locked(content);
        *mapped = true;
    }
    int error = *mapped ? 0 : -ENOMEM;
    mutex_unlock(&content->mutex);
    return error;
}
