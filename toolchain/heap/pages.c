/*
 * Chooses where the random heap's pages lie. A request takes the first gap above one of a few
 * random anchors. So holes are filled again, and the mappings stay few: pages scattered one by one
 * would use up the limit on those, and leave no room for a large block. The anchors lie low, among
 * the addresses that the loader gives beyond the memory limit, and mmap starts from the top.
 *
 * Like libc's spare pages, whose functions these are, it keeps some freed pages mapped.
 * Nothing here sets errno.
 */
#define _GNU_SOURCE
#include "heap.h"

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "pthread_impl.h"

enum { PAGE = 4096, MOST_PAGES = 1 << 20, ANCHORS = 32, MOST_KEPT = (8 << 20) / PAGE };
enum { WRITABLE = PROT_READ | PROT_WRITE, LEAST_SPACED = (1 << 20) / PAGE };
enum { MOST_DRAWS = 16, FAR = (16 << 20) / PAGE }; /* a search that went far is not repeated */

struct request {
    size_t count;
    int protection;
    bool is_group, is_dirty; /* the last is set if the pages hold old bytes */
};

/* Pages are numbered from `base`. `used` only guides the search: the loader has the last word. */
typedef uint64_t bitmap[MOST_PAGES / 64];
static bitmap used, kept;
static uintptr_t base;
static size_t page_count, anchors[ANCHORS];
static volatile size_t kept_count;
static volatile int owner, waiters;

/* ---- The lock -------------------------------------------------------------------------------- */

/* Fails in a handler that has interrupted the owner. The loader then chooses. */
static bool take_lock(void)
{
    const int self = __pthread_self()->tid;
    for (int holder; (holder = a_cas(&owner, 0, self)); __wait(&owner, &waiters, holder, 1))
        if (holder == self)
            return false;
    return true;
}

static void drop_lock(void)
{
    a_store(&owner, 0);
    if (waiters)
        __wake(&owner, 1, 1);
}

void __heap_pages_atfork(int who)
{
    if (who > 0)
        waiters = 0;
    if (who < 0)
        take_lock();
    else
        drop_lock();
}

/* ---- Bitmaps --------------------------------------------------------------------------------- */

/* The first page from `at` whose bit has the value, or `end`. */
static size_t next(const bitmap bits, bool value, size_t at, size_t end)
{
    for (; at < end; at = (at | 63) + 1) {
        uint64_t word = (value ? bits[at / 64] : ~bits[at / 64]) >> at % 64;
        if (word) {
            at += a_ctz_64(word);
            break;
        }
    }
    return at < end ? at : end;
}

static void mark(bitmap bits, bool value, size_t at, size_t end)
{
    for (; at < end; at = (at | 63) + 1) {
        uint64_t mask = (end - at < 64 ? (1UL << (end - at)) - 1 : -1UL) << at % 64;
        bits[at / 64] = value ? bits[at / 64] | mask : bits[at / 64] & ~mask;
    }
}

/* ---- Under the lock -------------------------------------------------------------------------- */

static size_t pages_in(size_t size)
{
    return (size + PAGE - 1) / PAGE;
}

static char *address_of(size_t page)
{
    return (char *)(base + page * PAGE);
}

static size_t page_of(const void *address)
{
    return ((uintptr_t)address - base) / PAGE;
}

static bool is_numbered(size_t page, size_t count)
{
    return page < page_count && count <= page_count - page;
}

static void record(const void *start, size_t count, bool is_used)
{
    if (is_numbered(page_of(start), count))
        mark(used, is_used, page_of(start), page_of(start) + count);
}

/* With no `start`, wherever the loader likes. Returns the address, or minus an errno. */
static long map(void *start, size_t count, int protection)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (start ? MAP_FIXED_NOREPLACE : 0);
    return __syscall(SYS_mmap, start, count * PAGE, protection, flags, -1, 0);
}

static void unmap_kept(size_t at, size_t end)
{
    for (size_t stop; kept_count && (at = next(kept, true, at, end)) < end; at = stop) {
        stop = next(kept, false, at, end);
        mark(kept, false, at, stop);
        kept_count -= stop - at;
        __munmap(address_of(at), (stop - at) * PAGE);
    }
}

/* The free addresses run from the break to where the loader would put a mapping. */
static void draw_anchors(void)
{
    const long top = map(0, 1, PROT_NONE);
    if (top < 0)
        return;
    __syscall(SYS_munmap, top, PAGE);
    base = pages_in((size_t)__syscall(SYS_brk, 0)) * PAGE;
    if ((uintptr_t)top < base)
        return;
    page_count = page_of((void *)top) < MOST_PAGES ? page_of((void *)top) + 1 : MOST_PAGES;
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    __syscall(SYS_prlimit64, 0, RLIMIT_AS, 0, &limit);
    const size_t allowed = limit.rlim_cur / PAGE;
    size_t spread = allowed < page_count ? (page_count - allowed) / 2 : 0;
    spread = spread > page_count / 4 ? page_count / 4 : spread;
    spread = spread < page_count / 64 ? page_count / 64 : spread;
    for (int i = 0; i < ANCHORS; i++)
        anchors[i] = __heap_random_below(spread);
}

static bool is_all_kept(size_t at, size_t count)
{
    return next(kept, false, at, at + count) == at + count;
}

/* Makes unused pages the heap's. Returns minus an errno, or whether they hold old bytes. */
static int claim(size_t at, size_t count, int protection)
{
    const bool is_kept = protection == WRITABLE && is_all_kept(at, count);
    if (is_kept) {
        mark(kept, false, at, at + count);
        kept_count -= count;
    } else {
        unmap_kept(at, at + count);
        long result = map(address_of(at), count, protection);
        if (result < 0)
            return (int)result;
    }
    mark(used, true, at, at + count);
    return is_kept;
}

/* The first gap from `at` that is long enough. If there is none, the result is not numbered. */
static size_t first_gap(size_t at, size_t count)
{
    for (size_t obstacle; is_numbered(at = next(used, false, at, page_count), count); at = obstacle)
        if ((obstacle = next(used, true, at, at + count)) == at + count)
            break;
    return at;
}

/* A group's slots are drawn at random in any case, so it looks a little for pages that are kept. */
static size_t choose_gap(size_t count, bool is_group)
{
    for (int draws = is_group && kept_count >= count ? MOST_DRAWS : 1;;) {
        const size_t anchor = anchors[__heap_random_byte() % ANCHORS];
        const size_t at = first_gap(anchor, count);
        if (!--draws || !is_numbered(at, count) || at - anchor > FAR || is_all_kept(at, count))
            return at;
    }
}

/* Large blocks outgrow the room between anchors, so each has a random space of its own below. */
static char *near_an_anchor(struct request *request)
{
    const size_t count = request->count;
    const size_t space = count < LEAST_SPACED ? 0 : __heap_random_below(count / 16);
    size_t at = choose_gap(space + count, request->is_group);
    for (size_t step = count; is_numbered(at, space + count); step *= 2) {
        int result = claim(at + space, count, request->protection);
        request->is_dirty = result > 0;
        if (result != -EEXIST)
            return result < 0 ? 0 : address_of(at + space);
        at = first_gap(at + step, space + count); /* past a mapping whose size is unknown */
    }
    return 0;
}

static char *place(struct request *request)
{
    if (!page_count)
        draw_anchors();
    char *start = near_an_anchor(request);
    if (!start && kept_count) {
        unmap_kept(0, page_count);
        start = near_an_anchor(request);
    }
    return start;
}

/* ---- The interface --------------------------------------------------------------------------- */

static void *obtain(struct request request)
{
    const bool has_lock = take_lock();
    char *start = has_lock ? place(&request) : 0;
    long anywhere = start ? -1 : map(0, request.count, request.protection);
    if (anywhere >= 0)
        start = (char *)anywhere;
    if (has_lock && anywhere >= 0)
        record(start, request.count, true);
    if (has_lock)
        drop_lock();
    return !start ? MAP_FAILED : request.is_dirty ? memset(start, 0, request.count * PAGE) : start;
}

void *__spare_map(size_t size)
{
    return obtain((struct request){.count = pages_in(size), .protection = WRITABLE});
}

void *__heap_map_group(size_t size)
{
    return obtain((struct request){pages_in(size), WRITABLE, .is_group = true});
}

/* musl leaves the first page inaccessible. One more does the same for the block above. */
void *__heap_reserve(size_t size)
{
    return obtain((struct request){.count = pages_in(size) + 1, .protection = PROT_NONE});
}

void __spare_unmap(void *start, size_t size)
{
    const size_t count = pages_in(size);
    const bool has_lock = take_lock();
    if (has_lock)
        record(start, count, false);
    if (has_lock && !__spare_off && count <= MOST_KEPT && is_numbered(page_of(start), count)) {
        if (kept_count + count > MOST_KEPT)
            unmap_kept(0, page_count);
        mark(kept, true, page_of(start), page_of(start) + count);
        kept_count += count;
    } else {
        __munmap(start, count * PAGE);
    }
    if (has_lock)
        drop_lock();
}

/* After _Fork the owner may be a thread of the parent, and mmap must not wait for that. */
void __spare_release(void)
{
    const int holder = owner;
    if (!kept_count ||
        (holder && __syscall(SYS_tgkill, __syscall(SYS_getpid), holder, 0) && owner == holder))
        return;
    if (take_lock()) {
        unmap_kept(0, page_count);
        drop_lock();
    }
}

static bool grow_in_place(char *end, size_t count)
{
    if (!take_lock())
        return false;
    const size_t at = page_of(end);
    const bool grew = is_numbered(at, count) && next(used, true, at, at + count) == at + count &&
                      claim(at, count, WRITABLE) >= 0;
    drop_lock();
    return grew;
}

/* The loader needs no room for a second copy. */
static void *let_the_loader_move(void *start, size_t old_size, size_t size)
{
    const int saved_errno = errno;
    const bool has_lock = take_lock();
    void *moved = __mremap(start, old_size, size, MREMAP_MAYMOVE);
    if (has_lock && moved != MAP_FAILED) {
        record(start, old_size / PAGE, false);
        record(moved, size / PAGE, true);
    }
    if (has_lock)
        drop_lock();
    errno = saved_errno;
    return moved;
}

void *__heap_remap(void *start, size_t old_size, size_t size)
{
    if (size < old_size) {
        __spare_unmap((char *)start + size, old_size - size);
        return start;
    }
    if (grow_in_place((char *)start + old_size, (size - old_size) / PAGE))
        return start;
    void *moved = __spare_map(size);
    if (moved == MAP_FAILED)
        return let_the_loader_move(start, old_size, size);
    memcpy(moved, start, old_size);
    __spare_unmap(start, old_size);
    return moved;
}
