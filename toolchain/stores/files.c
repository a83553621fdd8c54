/* The store for mapped files. Changes to a private mapping are sealed as paging's are. */
#include "store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "kstat.h"

#define ROOM (((uint64_t)(DIRECT_SLOTS - FILE_SLOTS) << SLOT_BITS) - (UINT64_C(1) << 32))

enum { IN_MEMORY = 0x01021994 }; /* statfs's type for /tmp, /dev/shm and memfd_create */

struct mapped_files __store_files;
static struct mapped_files *const all = &__store_files;

/* The first mapping that ends after the offset. */
static size_t first_after(uint64_t offset)
{
    size_t low = 0, high = all->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (all->mappings[middle].end > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static struct mapping *mapping_at(uint64_t offset)
{
    size_t i = first_after(offset);
    return i < all->count && all->mappings[i].start <= offset ? &all->mappings[i] : NULL;
}

static void admit(uint64_t offset, bool writes)
{
    const struct mapping *mapping = mapping_at(offset);
    if (!mapping || !(mapping->protection & (writes ? PROT_WRITE : PROT_READ | PROT_WRITE)))
        store_fail(SIGSEGV, "files: an access is outside a mapping, or against its protection");
    if (mapping->is_parents)
        store_fail(SIGSEGV, "files: a writable MAP_SHARED mapping cannot be used across fork");
}

static int read_bytes(void *state, uint64_t offset, void *to, size_t size)
{
    const struct mapping *mapping = mapping_at(offset);
    size_t done = 0;
    (void)state;
    if (!mapping->is_shared && all->changes && __store_sealed_has(all->changes, offset))
        return __store_sealed_type.read(all->changes, offset, to, size);
    uint64_t place = mapping->offset + offset - mapping->start;
    for (long count = 1; count && done < size; done += (size_t)count)
        if ((count = __syscall(SYS_pread64, mapping->file->fd, (char *)to + done, size - done,
                               place + done)) < 0)
            return (int)-count;
    if (!done && !all->is_reloading)
        store_fail(SIGBUS, "files: an access is past the end of a mapped file");
    memset((char *)to + done, 0, size - done);
    return 0;
}

static int write_page(void *state, uint64_t offset, const void *from, size_t size)
{
    const struct mapping *mapping = mapping_at(offset);
    struct kstat status;
    (void)state;
    if (!mapping->is_shared)
        return __store_sealed_type.write(all->changes, offset, from, size);
    uint64_t place = mapping->offset + offset - mapping->start;
    long count = __syscall(SYS_fstat, mapping->file->fd, &status);
    if (count < 0)
        return (int)-count;
    size = (uint64_t)status.st_size > place ? least(size, (uint64_t)status.st_size - place) : 0;
    for (size_t done = 0; done < size; done += (size_t)count)
        if ((count = __syscall(SYS_pwrite64, mapping->file->fd, (const char *)from + done,
                               size - done, place + done)) <= 0)
            return count ? (int)-count : EIO;
    return 0;
}

static void discard(void *state, uint64_t offset, uint64_t size)
{
    (void)state;
    if (all->changes)
        __store_sealed_type.discard(all->changes, offset, size);
}

static bool is_changing(const struct mapping *mapping)
{
    return mapping->is_shared && mapping->protection & PROT_WRITE;
}

/* The two caches could not agree on what either side writes to the file. */
static void forked(void *state, int in_child)
{
    (void)state;
    if (all->changes)
        __store_sealed_type.forked(all->changes, in_child);
    for (struct mapping *each = all->mappings; in_child && each < all->mappings + all->count;
         each++)
        if (is_changing(each)) {
            each->is_parents = true;
            __store_cache_forget(all->store, all->store->base + each->start,
                                 all->store->base + each->end);
        }
}

static void flush(const struct mapping *mapping, uint64_t start, uint64_t end)
{
    uint64_t base = all->store->base;
    if (mapping->is_shared)
        __store_cache_flush(all->store, base + (start > mapping->start ? start : mapping->start),
                            base + least(end, mapping->end));
}

void __store_flush_files(void)
{
    store_enter();
    for (size_t i = 0; i < all->count; i++)
        flush(&all->mappings[i], 0, UINT64_MAX);
    store_leave();
}

/* Leaves room for a new mapping, or for two to be split. */
static bool make_room(void)
{
    static const struct occlum_store_type type = {"files", read_bytes, write_page, discard, forked};
    if (!all->store &&
        (all->store = store_create(&type, NULL, ROOM, store_settings.cache, FILE_SLOTS)))
        all->store->admit = admit;
    if (all->store && all->count + 2 > all->room) {
        size_t room = 2 * all->room + 64;
        struct mapping *more =
            __store_enlarge(all->mappings, all->room * sizeof *more, room * sizeof *more);
        if (!more)
            return false;
        all->mappings = more;
        all->room = room;
    }
    return all->store;
}

static void insert(struct mapping mapping)
{
    size_t i = first_after(mapping.start);
    memmove(all->mappings + i + 1, all->mappings + i, (all->count++ - i) * sizeof mapping);
    all->mappings[i] = mapping;
    mapping.file->users++;
}

static void split(uint64_t offset)
{
    struct mapping *lower = mapping_at(offset);
    if (lower && lower->start < offset) {
        struct mapping upper = *lower;
        upper.offset += offset - upper.start;
        upper.start = lower->end = offset;
        insert(upper);
    }
}

/* To close any descriptor of a file ends the process's record locks on it. */
static void release(struct mapped_file *file)
{
    if (--file->users || all->has_locks)
        return;
    struct mapped_file **link = &all->files;
    while (*link != file)
        link = &(*link)->next;
    *link = file->next;
    store_close(file->fd);
    __syscall(SYS_munmap, file, sizeof *file);
}

static long open_file(int fd, const struct kstat *status, bool is_writable,
                      struct mapped_file **file)
{
    for (*file = all->files; *file; *file = (*file)->next)
        if ((*file)->device == status->st_dev && (*file)->inode == status->st_ino &&
            (*file)->is_writable == is_writable)
            return 0;
    if (!(*file = store_allocate(sizeof **file)))
        return -ENOMEM;
    int kept = store_keep_descriptor(fd);
    if (kept < 0) {
        __syscall(SYS_munmap, *file, sizeof **file);
        return kept;
    }
    **file = (struct mapped_file){all->files, status->st_dev, status->st_ino, kept, 0, is_writable};
    all->files = *file;
    return 0;
}

/* Whether the mapping may have its protection. Two that share a page would each cache it. */
static long check(const struct mapping *new)
{
    if (new->protection & ~(PROT_READ | PROT_WRITE) ||
        (is_changing(new) && !new->file->is_writable))
        return -EACCES;
    if (!new->is_shared && new->protection & PROT_WRITE && !all->changes &&
        !(all->changes = __store_sealed_new(ROOM, NULL)))
        return -errno;
    for (const struct mapping *old = all->mappings; old < all->mappings + all->count; old++)
        if (old->start != new->start && old->file->device == new->file->device &&
            old->file->inode == new->file->inode && !old->is_parents &&
            old->offset < new->offset + new->end - new->start &&
            new->offset < old->offset + old->end - old->start) {
            if (old->is_shared && new->is_shared && (is_changing(old) || is_changing(new))) {
                store_say("files: MAP_SHARED mappings cannot overlap if one is writable", NULL);
                return -EBUSY;
            }
            flush(old, 0, UINT64_MAX);
        }
    return 0;
}

static long add(struct mapping new, uint64_t size)
{
    uint64_t address = store_map(all->store, size);
    if (!address)
        return -ENOMEM;
    new.start = address - all->store->base;
    new.end = new.start + whole_pages(size);
    long error = check(&new);
    if (error)
        store_unmap(all->store, address, size);
    else
        insert(new);
    return error ? error : (long)address;
}

static long map(size_t size, int protection, int flags, int fd, off_t offset)
{
    struct kstat status;
    long mode = __syscall(SYS_fcntl, fd, F_GETFL), result = __syscall(SYS_fstat, fd, &status);
    int type = flags & MAP_TYPE;
    if (mode < 0 || result < 0 || mode & O_PATH)
        return -EBADF;
    if (!size || offset < 0 || offset % PAGE ||
        flags & (MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_ANON) ||
        (type != MAP_SHARED && type != MAP_SHARED_VALIDATE && type != MAP_PRIVATE))
        return -EINVAL;
    if (!S_ISREG(status.st_mode))
        return -ENODEV;
    if ((mode & O_ACCMODE) == O_WRONLY)
        return -EACCES;
    struct mapping new = {.offset = (uint64_t)offset, .protection = protection};
    new.is_shared = type != MAP_PRIVATE;
    store_enter();
    bool is_writable = (mode & (O_ACCMODE | O_APPEND)) == O_RDWR;
    result = make_room() ? open_file(fd, &status, is_writable, &new.file) : -ENOMEM;
    if (!result) {
        new.file->users++;
        result = add(new, size);
        release(new.file);
    }
    store_leave();
    return result;
}

void *occlum_store_mmap(size_t size, int protection, int flags, int fd, off_t offset)
{
    return (void *)__syscall_ret((unsigned long)map(size, protection, flags, fd, offset));
}

static void unmap(uint64_t start, uint64_t end)
{
    split(start);
    split(end);
    for (size_t i = first_after(start); i < all->count && all->mappings[i].start < end;) {
        struct mapping old = all->mappings[i];
        flush(&old, start, end);
        store_unmap(all->store, all->store->base + old.start, old.end - old.start);
        memmove(all->mappings + i, all->mappings + i + 1, (--all->count - i) * sizeof old);
        release(old.file);
    }
}

static long remap(uint64_t start, uint64_t end, uint64_t size, long flags)
{
    struct mapping *old = mapping_at(start);
    if (!old || old->end < end || !size || size > ROOM || flags & ~MREMAP_MAYMOVE)
        return -EINVAL;
    if (start + size <= end) {
        unmap(start + whole_pages(size), end);
        return (long)(all->store->base + start);
    }
    if (!flags || !old->is_shared || old->is_parents)
        return -ENOMEM;
    split(start);
    split(end);
    old = mapping_at(start);
    flush(old, start, end);
    struct mapping new = *old;
    old->is_parents = true; /* so that it does not count as an overlap */
    long result = make_room() ? add(new, size) : -ENOMEM;
    mapping_at(start)->is_parents = false;
    if (result >= 0)
        unmap(start, end);
    return result;
}

/* msync, mprotect and madvise, on one mapping at a time. */
static long change(long number, uint64_t start, uint64_t end, long how)
{
    uint64_t base = all->store->base;
    if (number != SYS_msync) {
        split(start);
        split(end);
    }
    for (struct mapping *each; start < end; start = each->end) {
        if (!(each = mapping_at(start)))
            return -ENOMEM;
        struct mapping new = *each;
        long error = 0;
        flush(each, start, end);
        if (number == SYS_mprotect) {
            new.protection = (int)how;
            error = check(&new);
            each->protection = error ? each->protection : (int)how;
            __store_cache_ask_again(all->store, base + each->start, base + each->end);
        } else if (number == SYS_madvise && !each->is_shared) {
            __store_cache_forget(all->store, base + each->start, base + each->end);
            discard(NULL, each->start, each->end - each->start);
        } else if (number == SYS_msync && each->is_shared) {
            error = how & MS_SYNC ? __syscall(SYS_fdatasync, each->file->fd) : 0;
            if (how & MS_INVALIDATE)
                __store_reload_file(base + start, base + least(end, each->end));
        }
        if (error)
            return error;
    }
    return 0;
}

/* Shared memory is left to mmap itself, since other processes must see it. */
static bool is_chosen(const long *a)
{
    struct kstat status;
    struct statfs system;
    return store_settings.files && (uint64_t)a[1] > store_settings.over &&
           !(a[3] & (MAP_ANON | MAP_FIXED | MAP_FIXED_NOREPLACE)) &&
           !__syscall(SYS_fstat, a[4], &status) && S_ISREG(status.st_mode) &&
           !__syscall(SYS_fstatfs, a[4], &system) && system.f_type != IN_MEMORY;
}

bool __store_serve_mapping(long number, const long *a, long *result)
{
    if (number == SYS_mmap) {
        if (!is_chosen(a))
            return false;
        *result = map((size_t)a[1], (int)a[2], (int)a[3], (int)a[4], a[5]);
        return true;
    }
    occlum_store *store = occlum_store_of((void *)a[0]);
    if (!store)
        return false;
    uint64_t start = (uint64_t)a[0] - store->base, end = start + whole_pages((uint64_t)a[1]);
    bool is_hint = number == SYS_madvise && (unsigned)a[2] <= MADV_WILLNEED;
    *result = is_hint ? 0 : -EINVAL;
    if (is_hint || store != all->store || start % PAGE || (uint64_t)a[1] > ROOM ||
        (number == SYS_madvise && a[2] != MADV_DONTNEED) || (number == SYS_munmap && !a[1]))
        return true;
    store_enter();
    if (!make_room())
        *result = -ENOMEM;
    else if (number == SYS_munmap)
        *result = (unmap(start, end), 0);
    else
        *result = number == SYS_mremap ? remap(start, end, (uint64_t)a[2], a[3])
                                       : change(number, start, end, a[2]);
    store_leave();
    return true;
}
