/* Shared pages, and which private ones have been written. */
#include "platform/pages.h"
#include "platform/linux/linux.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { PAGE = 4096 };

static int remap(uint64_t from, uint64_t size, uint64_t to, uint64_t new_size)
{
    if (syscall(SYS_mremap, from, size, new_size, MREMAP_MAYMOVE | MREMAP_FIXED, to) >= 0)
        return 0;
    int error = host_mapping_failure(errno);
    reserve_at(to, new_size);
    return error;
}

/* A locked mapping's twin would count towards `ulimit -l`, so that grows from one unlocked page. */
int platform_share(uint64_t from, uint64_t size, uint64_t to, bool from_is_locked)
{
    if (!from_is_locked)
        return remap(from, 0, to, size);
    const long page = syscall(SYS_mremap, from, 0, PAGE, MREMAP_MAYMOVE, NULL);
    if (page < 0)
        return host_mapping_failure(errno);
    platform_unlock((uint64_t)page, PAGE);
    int error = remap((uint64_t)page, PAGE, to, size);
    if (error)
        platform_release((uint64_t)page, PAGE);
    return error;
}

/* By system call, since the sanitizers make libc's do nothing. qemu-user lacks mlock2. */
int platform_lock(uint64_t address, uint64_t size, bool on_fault)
{
    long result = on_fault ? host(syscall(SYS_mlock2, address, size, MLOCK_ONFAULT)) : -ENOSYS;
    return (int)(result == -ENOSYS ? host(syscall(SYS_mlock, address, size)) : result);
}

void platform_unlock(uint64_t address, uint64_t size)
{
    syscall(SYS_munlock, address, size);
}

void platform_populate(uint64_t address, uint64_t size)
{
    enum { POPULATE_WRITE = 23 }; /* of Linux 5.14 */
    madvise((void *)address, size, POPULATE_WRITE);
}

bool platform_limits_addresses(void)
{
    static _Atomic int answer = -1;
    if (answer < 0)
        answer = host_limit(RLIMIT_AS) != UINT64_MAX || host_limit(RLIMIT_DATA) != UINT64_MAX;
    return answer;
}

void platform_use_huge_pages(uint64_t address, uint64_t size, bool use)
{
    madvise((void *)address, size, use ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void platform_compact(int file, uint64_t size)
{
    enum { COLLAPSE = 25 }; /* of Linux 6.1 */
    size = (size + HUGE_PAGE - 1) & -HUGE_PAGE;
    const uint64_t place = platform_reserve(0, size); /* which is aligned */
    if (!place)
        return;
    if (!platform_map_file(place, size, PROT_READ, false, file, 0))
        madvise((void *)place, size, COLLAPSE);
    platform_release(place, size);
}

/* mincore will not do: it leaves out pages that are in swap. */
static _Atomic int pagemap = -1;

static int open_pagemap(void)
{
    int none = -1;
    if (pagemap >= 0)
        return 0;
    int file = (int)host(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
    if (file >= 0 && !atomic_compare_exchange_strong(&pagemap, &none, file))
        close(file);
    return file < 0 ? file : 0;
}

/* PAGEMAP_SCAN, of Linux 6.7, which steps over what has no page table. Older headers lack it. */
static int scan(uint64_t *start, uint64_t end, struct page_run *runs, int capacity)
{
    enum { IS_FILE = 4, IS_PRESENT = 8, IS_SWAPPED = 16, IS_ZERO_PAGE = 32, BATCH = 64 };
    struct {
        uint64_t start, end, categories;
    } found[BATCH] = {0};
    struct {
        uint64_t size, flags, start, end, walk_end, found, capacity, most_pages;
        uint64_t inverted, all_of, any_of, returned;
    } request = {.size = sizeof request,
                 .start = *start,
                 .end = end,
                 .found = (uint64_t)found,
                 .capacity = (uint64_t)(capacity < BATCH ? capacity : BATCH),
                 .inverted = IS_FILE | IS_ZERO_PAGE,
                 .all_of = IS_FILE | IS_ZERO_PAGE,
                 .any_of = IS_PRESENT | IS_SWAPPED};
    int count = ioctl(pagemap, _IOWR('f', 16, request), &request);
    for (int i = 0; i < count; i++)
        runs[i] = (struct page_run){found[i].start, found[i].end};
    if (count >= 0)
        *start = request.walk_end;
    return count;
}

/* The same from a word for each page. */
static int read_entries(uint64_t *start, uint64_t end, struct page_run *runs, int capacity)
{
    enum { IS_FILE = 1, IS_SWAPPED = 2, IS_PRESENT = 4, FLAGS_SHIFT = 61, BATCH = 2048 };
    uint64_t entries[BATCH], pages = (end - *start) / PAGE;
    ssize_t got = pread(pagemap, entries, (pages < BATCH ? pages : BATCH) * sizeof *entries,
                        (off_t)(*start / PAGE * sizeof *entries));
    int count = 0;
    for (ssize_t i = 0; i < got / (ssize_t)sizeof *entries; i++, *start += PAGE) {
        uint64_t flags = entries[i] >> FLAGS_SHIFT;
        if ((flags & IS_FILE) || !(flags & (IS_PRESENT | IS_SWAPPED)))
            continue;
        if (count && runs[count - 1].end == *start)
            runs[count - 1].end += PAGE;
        else if (count < capacity)
            runs[count++] = (struct page_run){*start, *start + PAGE};
        else
            break;
    }
    return got > 0 ? count : -EIO;
}

/* A process that is not dumpable may not open its pagemap. Then any page may have been written. */
int platform_written(uint64_t *start, uint64_t end, struct page_run *runs, int capacity)
{
    int count = open_pagemap();
    if (count == -EMFILE || count == -ENFILE || count == -ENOMEM)
        return count;
    if (!count && (count = scan(start, end, runs, capacity)) < 0)
        count = read_entries(start, end, runs, capacity);
    if (count >= 0)
        return count;
    runs[0] = (struct page_run){*start, end};
    *start = end;
    return 1;
}
