/*
 * Pages for musl's malloc, which by itself maps and unmaps a few at a time and takes a fault on
 * each. Once the heap is large enough, small requests are cut from chunks of one huge page each.
 */
#pragma GCC optimize("Os") /* it runs once for each few pages, and is in nearly every program */
#define IN_POOL
#include "pool.h"

enum {
    PAGE = 4096,
    CHUNK = 2 << 20,
    CHUNK_PAGES = CHUNK / PAGE,
    MAX_CHUNKS = 128,
    SMALL_HEAP = CHUNK_PAGES / 4, /* a heap of no more pages than this gets no chunk */
};

static struct chunk {
    char *start;
    unsigned short free_pages;
    unsigned short room;    /* no run of free pages is longer */
    unsigned short touched; /* pages from here on have never been handed out, and so are zero */
    uint64_t used[CHUNK_PAGES / 64];
} chunks[MAX_CHUNKS];
static int count;
static size_t heap_pages;
static volatile int pool_lock[1];

static size_t pages_in(size_t size)
{
    return (size + PAGE - 1) / PAGE;
}

static void *map(size_t size)
{
    return mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void prefer_huge_pages(void *start, size_t size)
{
    __syscall(SYS_madvise, start, size, MADV_HUGEPAGE);
}

static void unmap(void *start, size_t size)
{
    if (size)
        __munmap(start, size);
}

/* The first page from `page` on that is in use (if `used`) or free, or else CHUNK_PAGES. */
static unsigned seek(const struct chunk *chunk, unsigned page, int used)
{
    for (; page < CHUNK_PAGES; page = (page | 63) + 1) {
        uint64_t bits = (chunk->used[page / 64] ^ (used - UINT64_C(1))) >> page % 64;
        if (bits)
            return page + __builtin_ctzll(bits);
    }
    return CHUNK_PAGES;
}

static void flip(struct chunk *chunk, unsigned page, unsigned end)
{
    for (; page < end; page++)
        chunk->used[page / 64] ^= UINT64_C(1) << page % 64;
}

static int add_chunk(void)
{
    char *start = count < MAX_CHUNKS ? map(2 * CHUNK) : MAP_FAILED;
    if (start == MAP_FAILED)
        return 0;
    size_t before = CHUNK - (uintptr_t)start % CHUNK;
    unmap(start, before);
    unmap(start + before + CHUNK, CHUNK - before);
    prefer_huge_pages(start + before, CHUNK);
    chunks[count++] = (struct chunk){start + before, CHUNK_PAGES, CHUNK_PAGES};
    return 1;
}

/* First fit. `dirty` says whether the pages may have been used before. */
static char *take(unsigned pages, int *dirty)
{
    for (struct chunk *chunk = chunks; chunk < chunks + count || add_chunk(); chunk++) {
        if (chunk->room < pages)
            continue;
        for (unsigned page, end = 0; (page = seek(chunk, end, 0)) < CHUNK_PAGES;) {
            if ((end = seek(chunk, page, 1)) - page < pages)
                continue;
            flip(chunk, page, page + pages);
            chunk->free_pages -= pages;
            *dirty = page < chunk->touched;
            if (page + pages > chunk->touched)
                chunk->touched = page + pages;
            return chunk->start + page * PAGE;
        }
        chunk->room = pages - 1;
    }
    return 0;
}

/* Unmaps the chunk's free pages and forgets it. Those in use become ordinary mappings. */
static void dissolve(struct chunk *chunk)
{
    for (unsigned page, end = 0; (page = seek(chunk, end, 0)) < CHUNK_PAGES;)
        unmap(chunk->start + page * PAGE, ((end = seek(chunk, page, 1)) - page) * PAGE);
    *chunk = chunks[--count];
}

static struct chunk *chunk_of(const char *address)
{
    for (int i = 0; i < count; i++)
        if ((uintptr_t)address - (uintptr_t)chunks[i].start < CHUNK)
            return &chunks[i];
    return 0;
}

void *__pool_map(size_t size)
{
    int saved_errno = errno, dirty = 0;
    size_t pages = pages_in(size);
    char *start = 0;
    LOCK(pool_lock);
    if (size <= CHUNK && (count || heap_pages + pages > SMALL_HEAP))
        start = take(pages, &dirty);
    if (!start && (start = map(size)) == MAP_FAILED && count) {
        while (count) /* the idle pages may be what fills the memory limit */
            dissolve(chunks);
        start = map(size);
    }
    heap_pages += start == MAP_FAILED ? 0 : pages;
    UNLOCK(pool_lock);
    if (start == MAP_FAILED)
        return start;
    if (size > CHUNK)
        prefer_huge_pages(start, size);
    errno = saved_errno;
    return dirty ? memset(start, 0, pages * PAGE) : start;
}

void __pool_unmap(void *start, size_t size)
{
    size_t pages = pages_in(size);
    LOCK(pool_lock);
    heap_pages -= pages;
    struct chunk *chunk = chunk_of(start);
    if (chunk) {
        unsigned page = (size_t)((char *)start - chunk->start) / PAGE;
        flip(chunk, page, page + pages);
        chunk->room = chunk->free_pages += pages;
        /* One empty chunk is kept, for a heap that swings about a chunk's edge. */
        for (int i = 0; chunk->free_pages == CHUNK_PAGES && i < count; i++)
            if (&chunks[i] != chunk && chunks[i].free_pages == CHUNK_PAGES) {
                dissolve(chunk);
                break;
            }
    }
    UNLOCK(pool_lock);
    if (!chunk)
        unmap(start, size);
}

/* When this fails, realloc allocates and copies. */
void *__pool_remap(void *start, size_t old_size, size_t size)
{
    LOCK(pool_lock);
    void *moved = chunk_of(start) ? MAP_FAILED : mremap(start, old_size, size, MREMAP_MAYMOVE);
    if (moved != MAP_FAILED)
        heap_pages += pages_in(size) - pages_in(old_size);
    UNLOCK(pool_lock);
    return moved;
}
