/*
 * A store's cache of pages, and the tables by which entry.s finds them.
 *
 * The first paging store starts *at home*: each page is in the frame that its low 32 bits name, and
 * the limit lets its pointers pass unchanged. It leaves home for good when it outgrows those
 * frames.
 *
 * Eviction is by a clock with two hands. The first clears a page's words in the tables, so that a
 * use of it is noticed. The second takes the frame if none was.
 */
#include "store.h"

enum { WORDS = 1 << 20, FEWEST_FRAMES = 4, MOST_EXTRA = 1 << 14, LONGEST_LEAD = 1 << 12 };

struct frame {
    uint64_t page; /* 0 if it is unused */
    uint32_t next, memory, cooled;
    bool is_dirty, is_warm;
};

hidden uint32_t __store_tables[2]; /* for reads and for writes: the address, in words */
hidden bool __store_has_avx;

static uint32_t epoch = 1; /* counts the barriers */

static volatile uint64_t *word(uint64_t page, bool writes)
{
    return (uint64_t *)(8 * (uintptr_t)__store_tables[writes]) + (uint32_t)page / PAGE;
}

static char *bytes(const struct frame *frame) { return (char *)(uintptr_t)frame->memory; }

static uint32_t *bucket(const struct cache *cache, uint64_t page)
{
    return &cache->buckets[(page / PAGE + (page >> 32) * 40503) & cache->mask];
}

/* With a size of 0 it readies only what every store needs. */
bool __store_cache_start(struct cache *cache, size_t size)
{
    if (!__store_tables[0]) {
        uintptr_t tables = (uintptr_t)store_allocate(2 * WORDS * sizeof(uint64_t));
        if (!tables)
            return false;
        __store_tables[0] = (uint32_t)(tables / 8);
        __store_tables[1] = (uint32_t)(tables / 8 + WORDS);
        __store_has_avx = __store_cpu_has(CPU_AVX);
    }
    if (!size || size >> 32)
        return !size;
    size_t count = size / PAGE < FEWEST_FRAMES ? FEWEST_FRAMES : size / PAGE, buckets = 1;
    while (buckets < count)
        buckets *= 2;
    size_t records = (1 + count + MOST_EXTRA) * sizeof(struct frame);
    char *memory = store_allocate(count * PAGE + records + buckets * sizeof(uint32_t));
    if (memory)
        *cache = (struct cache){.frames = (void *)(memory + count * PAGE),
                                .buckets = (void *)(memory + count * PAGE + records),
                                .mask = (uint32_t)buckets - 1,
                                .count = (uint32_t)count,
                                .memory = memory};
    return memory;
}

static void clear_word(const struct frame *frame, bool writes)
{
    if (*word(frame->page, writes) == (frame->page ^ frame->memory))
        *word(frame->page, writes) = 0;
}

static void cool(struct frame *frame)
{
    if (frame->is_warm) {
        clear_word(frame, false);
        clear_word(frame, true);
        frame->is_warm = false;
        frame->cooled = epoch;
    }
}

/* Whether an instruction may yet use a translation that it made before the frame was cooled. */
static bool is_in_use(const struct frame *frame)
{
    if (frame->cooled == epoch) {
        __store_barrier();
        epoch++;
    }
    return __store_is_hazard(frame->page);
}

static struct frame *find(const struct cache *cache, uint64_t page)
{
    for (uint32_t i = *bucket(cache, page); i; i = cache->frames[i].next)
        if (cache->frames[i].page == page)
            return &cache->frames[i];
    return NULL;
}

static void insert(struct cache *cache, struct frame *frame, uint64_t page)
{
    frame->page = page;
    frame->next = *bucket(cache, page);
    *bucket(cache, page) = (uint32_t)(frame - cache->frames);
}

static void empty(struct cache *cache, struct frame *frame)
{
    uint32_t *link = bucket(cache, frame->page);
    while (&cache->frames[*link] != frame)
        link = &cache->frames[*link].next;
    *link = frame->next;
    *frame = (struct frame){.memory = frame->memory};
}

static struct frame *evict(occlum_store *store)
{
    struct cache *cache = &store->cache;
    if (cache->held && __store_all_left_home())
        cache->held = 0;
    struct frame *first = cache->frames + 1 + cache->held;
    uint32_t count = cache->used - cache->held, lead = (uint32_t)least(count / 2, LONGEST_LEAD);
    for (uint32_t tries = 2 * count; tries--;) {
        cache->hand = (cache->hand + 1) % count;
        struct frame *frame = first + cache->hand;
        cool(first + (cache->hand + lead) % count);
        if (frame->is_warm || is_in_use(frame))
            continue;
        if (frame->is_dirty)
            __store_call(store, frame->page, bytes(frame), PAGE, true);
        empty(cache, frame);
        return frame;
    }
    return NULL;
}

/* The cache grows past its size only when a thread or a handler has a hazard in every frame. */
static struct frame *take_frame(occlum_store *store)
{
    struct cache *cache = &store->cache;
    struct frame *frame = &cache->frames[cache->unused];
    if (cache->unused) {
        cache->unused = frame->next;
        return frame;
    }
    if (cache->used >= cache->count && (frame = evict(store)))
        return frame;
    char *memory = cache->used < cache->count ? cache->memory + cache->used * (size_t)PAGE
                   : cache->used < cache->count + MOST_EXTRA ? store_allocate(PAGE)
                                                             : NULL;
    if (!memory)
        store_fail(SIGABRT, store->name, ": every page of the cache is in use");
    frame = &cache->frames[++cache->used];
    frame->memory = (uint32_t)(uintptr_t)memory;
    return frame;
}

char *__store_cache_page(occlum_store *store, uint64_t page, bool writes)
{
    struct cache *cache = &store->cache;
    if (cache->home)
        return (char *)(uintptr_t)(uint32_t)page;
    if (store->admit)
        store->admit(page - store->base, writes);
    struct frame *frame = find(cache, page);
    if (!frame) {
        frame = take_frame(store);
        __store_call(store, page, bytes(frame), PAGE, false);
        insert(cache, frame, page);
    }
    frame->is_warm = true;
    frame->is_dirty |= writes;
    *word(page, false) = page ^ frame->memory;
    if (writes)
        *word(page, true) = page ^ frame->memory;
    return bytes(frame);
}

void __store_cache_leave_home(occlum_store *store)
{
    struct cache *cache = &store->cache;
    cache->home = 0;
    cache->held = cache->used = (uint32_t)((store->highest - store->base) / PAGE);
    for (uint32_t i = 1; i <= cache->used; i++) {
        uint64_t page = store->base + (i - 1) * (uint64_t)PAGE;
        cache->frames[i] = (struct frame){.memory = (uint32_t)page, .is_dirty = true};
        insert(cache, &cache->frames[i], page);
    }
    __occlum_store_limit = least(__occlum_store_limit, LIMIT_AWAY);
    __store_barrier();
}

struct visit {
    occlum_store *store;
    uint64_t start, end;
};

static void each_frame(struct visit visit, void (*act)(const struct visit *, struct frame *))
{
    struct cache *cache = &visit.store->cache;
    uint64_t start = visit.start & -(uint64_t)PAGE;
    struct frame *frame;
    if (visit.start >= visit.end)
        return;
    if ((visit.end - start) / PAGE < cache->used) {
        for (uint64_t page = start; page < visit.end; page += PAGE)
            if ((frame = find(cache, page)))
                act(&visit, frame);
        return;
    }
    for (frame = cache->frames + cache->used; frame > cache->frames; frame--)
        if (frame->page >= start && frame->page < visit.end)
            act(&visit, frame);
}

static void ask_again(const struct visit *visit, struct frame *frame)
{
    (void)visit;
    cool(frame);
}

static void cool_if_dirty(const struct visit *visit, struct frame *frame)
{
    if (frame->is_dirty)
        ask_again(visit, frame);
}

static void write_back(const struct visit *visit, struct frame *frame)
{
    if (frame->is_dirty) {
        frame->is_dirty = is_in_use(frame);
        __store_call(visit->store, frame->page, bytes(frame), PAGE, true);
    }
}

static void forget(const struct visit *visit, struct frame *frame)
{
    struct cache *cache = &visit->store->cache;
    cool(frame);
    empty(cache, frame);
    frame->next = cache->unused;
    cache->unused = (uint32_t)(frame - cache->frames);
}

static void reload(const struct visit *visit, struct frame *frame)
{
    uint64_t start = frame->page > visit->start ? frame->page : visit->start;
    uint64_t end = least(frame->page + PAGE, visit->end);
    __store_call(visit->store, start, bytes(frame) + start % PAGE, end - start, false);
}

void __store_cache_flush(occlum_store *store, uint64_t start, uint64_t end)
{
    if (!store_self.depth)
        HAZARD(__pthread_self()) = 0;
    each_frame((struct visit){store, start, end}, cool_if_dirty);
    each_frame((struct visit){store, start, end}, write_back);
}

void __store_cache_forget(occlum_store *store, uint64_t start, uint64_t end)
{
    each_frame((struct visit){store, start, end}, forget);
}

/* The next access of each page goes to `admit`. */
void __store_cache_ask_again(occlum_store *store, uint64_t start, uint64_t end)
{
    each_frame((struct visit){store, start, end}, ask_again);
}

/* Reads just these bytes again, where they are cached. */
void __store_cache_reload(occlum_store *store, uint64_t start, uint64_t end)
{
    each_frame((struct visit){store, start, end}, reload);
}
