/* Lets a process's other calls on a file agree with its shared mappings of it, as on Linux. */
#include "store.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "kstat.h"

static struct mapped_files *const all = &__store_files;

void __store_reload_file(uint64_t start, uint64_t end)
{
    all->is_reloading = true;
    __store_cache_reload(all->store, start, end);
    all->is_reloading = false;
}

static void flush(uint64_t start, uint64_t end) { __store_cache_flush(all->store, start, end); }

/* Acts on the addresses at which a part of the file is shared. Returns whether it is at any. */
static bool on_part(const struct kstat *file, uint64_t start, uint64_t end,
                    void (*act)(uint64_t, uint64_t))
{
    bool is_shared = false;
    for (const struct mapping *each = all->mappings; each < all->mappings + all->count; each++)
        if (each->is_shared && each->file->device == file->st_dev &&
            each->file->inode == file->st_ino) {
            uint64_t first = start > each->offset ? start : each->offset;
            uint64_t last = least(end, each->offset + each->end - each->start);
            uint64_t shift = all->store->base + each->start - each->offset;
            if (first < last)
                act(first + shift, last + shift);
            is_shared = true;
        }
    return is_shared;
}

static uint64_t position(long fd) { return (uint64_t)__syscall(SYS_lseek, fd, 0, SEEK_CUR); }

static void before_reading(long fd, uint64_t start, uint64_t size)
{
    struct kstat file;
    if (__syscall(SYS_fstat, fd, &file) || !S_ISREG(file.st_mode))
        return;
    store_enter();
    on_part(&file, start, start + least(size, UINT64_MAX - start), flush);
    store_leave();
}

static long raw(long number, const long *a)
{
    return __syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

/* The lock is held meanwhile, or an eviction could undo the write. */
static bool change(long number, const long *a, long fd, long *result)
{
    struct kstat file, after;
    bool is_placed = number == SYS_pwrite64 || number == SYS_pwritev;
    bool is_write = is_placed || number == SYS_write || number == SYS_writev;
    bool is_whole = !is_write && number != SYS_ftruncate;
    if (__syscall(SYS_fstat, fd, &file) || !S_ISREG(file.st_mode))
        return false;
    store_enter();
    bool is_shared = on_part(&file, 0, is_whole ? UINT64_MAX : 0, flush);
    if (is_shared && (*result = raw(number, a)) >= 0 && !__syscall(SYS_fstat, fd, &after)) {
        uint64_t count = (uint64_t)*result, old = (uint64_t)file.st_size,
                 new = (uint64_t)after.st_size;
        uint64_t start = !is_write ? 0 : is_placed ? (uint64_t)a[3] : position(fd) - count;
        on_part(&file, start, is_whole ? UINT64_MAX : start + count, __store_reload_file);
        on_part(&file, least(old, new), old < new ? new : old, __store_reload_file);
    }
    store_leave();
    return is_shared;
}

/* A call that cuts a file by its name. */
static bool cut(long number, const long *a, long folder, long path, long *result)
{
    struct kstat file, after;
    if (__syscall(SYS_newfstatat, folder, path, &file, 0) || !S_ISREG(file.st_mode))
        return false;
    store_enter();
    bool is_shared = on_part(&file, 0, 0, flush);
    if (is_shared && (*result = raw(number, a)) >= 0 &&
        !__syscall(SYS_newfstatat, folder, path, &after, 0))
        on_part(&file, least((uint64_t)file.st_size, (uint64_t)after.st_size), UINT64_MAX,
                __store_reload_file);
    store_leave();
    return is_shared;
}

bool __store_keep_coherent(long number, const long *a, long *result)
{
    switch (number) {
    case SYS_read:
    case SYS_readv:
        before_reading(a[0], position(a[0]), number == SYS_read ? (uint64_t)a[2] : UINT64_MAX);
        return false;
    case SYS_pread64:
    case SYS_preadv:
        before_reading(a[0], (uint64_t)a[3], number == SYS_pread64 ? (uint64_t)a[2] : UINT64_MAX);
        return false;
    case SYS_fsync:
    case SYS_fdatasync:
    case SYS_sync_file_range:
        before_reading(a[0], 0, UINT64_MAX);
        return false;
    case SYS_sendfile:
        before_reading(a[1], 0, UINT64_MAX);
        return change(number, a, a[0], result);
    case SYS_copy_file_range:
        before_reading(a[0], 0, UINT64_MAX);
        return change(number, a, a[2], result);
    case SYS_write:
    case SYS_writev:
    case SYS_pwrite64:
    case SYS_pwritev:
    case SYS_ftruncate:
    case SYS_fallocate:
        return change(number, a, a[0], result);
    case SYS_truncate:
        return cut(number, a, AT_FDCWD, a[0], result);
    case SYS_open:
        return a[1] & O_TRUNC && cut(number, a, AT_FDCWD, a[0], result);
    case SYS_openat:
        return a[2] & O_TRUNC && cut(number, a, a[0], a[1], result);
    case SYS_sync:
    case SYS_syncfs:
    case SYS_execve:
    case SYS_execveat:
    case SYS_spawn:
    case SYS_exit:
    case SYS_exit_group:
        __store_flush_files();
        return false;
    default:
        return false;
    }
}
