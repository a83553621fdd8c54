/* Stores, their addresses, and the accesses that no table can serve. */
#include "store.h"

enum { COPY_STEP = 1024, STAGGER = 0x07654000 };

volatile uint64_t __occlum_store_limit = LIMIT_AWAY;
occlum_store *__store_slots[SLOTS];

occlum_store *occlum_store_of(const void *address)
{
    uint64_t at = (uintptr_t)address;
    occlum_store *store = at >> SLOT_BITS < SLOTS ? __store_slots[at >> SLOT_BITS] : NULL;
    return store && at >= store->base && at < store->end ? store : NULL;
}

static occlum_store *create(size_t cache, int slot)
{
    int last = slot == DIRECT_SLOTS ? SLOTS : slot == FILE_SLOTS ? FILE_SLOTS + 1 : FILE_SLOTS;
    if (slot == HOME_SLOT && __store_slots[slot])
        slot = CACHED_SLOTS;
    while (slot < last && __store_slots[slot])
        slot++;
    occlum_store *store = slot < last ? store_allocate(sizeof *store) : NULL;
    if (store && !__store_cache_start(&store->cache, cache)) {
        __syscall(SYS_munmap, store, sizeof *store);
        store = NULL;
    }
    if (!store)
        return NULL;
    /* Stores start at different words of the tables. */
    store->base = ((uint64_t)slot << SLOT_BITS) + (uint32_t)((unsigned)slot * STAGGER);
    if (slot == HOME_SLOT) {
        store->base = ((uint64_t)slot << SLOT_BITS) + (uintptr_t)store->cache.memory;
        store->cache.home = store->cache.count - (store->cache.count + 15) / 16;
        if (__occlum_store_limit == LIMIT_AWAY)
            __occlum_store_limit = LIMIT_HOME;
    }
    for (int each = slot; each < (slot == FILE_SLOTS ? DIRECT_SLOTS : slot + 1); each++)
        __store_slots[each] = store;
    return store;
}

occlum_store *store_create(const struct occlum_store_type *type, void *state, uint64_t size,
                           size_t cache, int first_slot)
{
    store_enter();
    occlum_store *store = create(cache, first_slot);
    if (store) {
        memcpy(&store->type, type, sizeof *type);
        strlcpy(store->name, store->type.name, sizeof store->name);
        store->state = state;
        store->top = store->highest = store->base;
        store->end = store->base + size;
    } else {
        errno = ENOMEM;
    }
    store_leave();
    return store;
}

occlum_store *occlum_store_new(const struct occlum_store_type *type, void *state, uint64_t size,
                               size_t cache)
{
    struct occlum_store_type own = {0};
    if (type)
        memcpy(&own, type, sizeof own);
    if (!own.name || !own.read || !own.write || !size || size > LARGEST_STORE || size % PAGE) {
        errno = EINVAL;
        return NULL;
    }
    return store_create(&own, state, size, cache, cache ? CACHED_SLOTS : DIRECT_SLOTS);
}

void __store_call(occlum_store *store, uint64_t address, void *bytes, size_t size, bool writes)
{
    struct store_thread *self = &store_self;
    if (store->is_oram && self->under_cache)
        store_fail(SIGABRT,
                   "a cached store above ORAM leaks: its cache shows which pages are used");
    store->is_called = true;
    self->under_cache += !!store->cache.frames;
    int error = writes ? store->type.write(store->state, address - store->base, bytes, size)
                       : store->type.read(store->state, address - store->base, bytes, size);
    self->under_cache -= !!store->cache.frames;
    store->is_called = false;
    if (error)
        store_fail(SIGABRT, store->name, writes ? ": cannot write: " : ": cannot read: ",
                   strerror(error));
}

void __store_forked(bool in_child)
{
    for (int slot = 0; slot < SLOTS; slot++) {
        occlum_store *store = __store_slots[slot];
        if (store && store->base >> SLOT_BITS == (uint64_t)slot && store->type.forked)
            store->type.forked(store->state, in_child);
    }
}

static occlum_store *owner(uint64_t address, size_t size)
{
    occlum_store *store = occlum_store_of((void *)address);
    if (!store || address + size > store->highest)
        store_fail(SIGSEGV, "an access is outside all memory");
    if (store->is_called)
        store_fail(SIGABRT, store->name, ": a store cannot use its own memory");
    return store;
}

/* Between a store and ordinary memory. It needs store_enter. */
static void move(uint64_t address, char *bytes, size_t size, bool writes)
{
    occlum_store *store = owner(address, size);
    if (!store->cache.frames) {
        __store_call(store, address, bytes, size, writes);
        return;
    }
    for (size_t part; size; address += part, bytes += part, size -= part) {
        char *cached =
            __store_cache_page(store, address & -(uint64_t)PAGE, writes) + address % PAGE;
        part = least(size, PAGE - address % PAGE);
        memcpy(writes ? cached : bytes, writes ? bytes : cached, part);
    }
}

void store_copy(void *to, const void *from, size_t size)
{
    uint64_t source = (uintptr_t)from, destination = (uintptr_t)to;
    bool reads = is_tagged(source), writes = is_tagged(destination);
    if (!reads && !writes) {
        memmove(to, from, size);
        return;
    }
    char between[COPY_STEP];
    size_t step = reads && writes ? sizeof between : 16 * PAGE;
    for (size_t part; size; source += part, destination += part, size -= part) {
        char *ordinary = !reads ? (char *)source : !writes ? (char *)destination : between;
        part = least(size, step);
        store_enter();
        if (reads)
            move(source, ordinary, part, false);
        if (writes)
            move(destination, ordinary, part, true);
        store_leave();
    }
}

/* A write to the bounce buffer keeps the lock until it is done, and so is atomic. */
static uint64_t translate(uint64_t address, size_t size, int kind)
{
    struct store_thread *self = &store_self;
    if (!is_tagged(address))
        return address;
    store_enter();
    occlum_store *store = owner(address, size);
    uint64_t hazard = address;
    char *place = self->bounce;
    if (store->cache.frames && address % PAGE + size <= PAGE) {
        place = __store_cache_page(store, address & -(uint64_t)PAGE, kind != ASKS_READ);
        place += address % PAGE;
    } else {
        char value[LARGEST_ACCESS]; /* a store below may use the buffer meanwhile */
        if (store->cache.frames && kind == ASKS_ATOMIC)
            store_fail(SIGBUS, store->name, ": an atomic access cannot cross a page");
        move(address, value, size, false);
        memcpy(place, value, size);
        if (store->cache.frames)
            memcpy(self->before, value, size);
        hazard = kind == ASKS_READ ? 0 : HAZARD_PENDING;
        self->pending = address;
        self->pending_size = size;
    }
    HAZARD(__pthread_self()) = hazard;
    if (hazard != HAZARD_PENDING)
        store_leave();
    return (uintptr_t)place;
}

/* In a cache only what changed is written: a masked store leaves bytes to other threads. */
static void finish_write(void)
{
    struct store_thread *self = &store_self;
    uint64_t address = self->pending, size = self->pending_size;
    char value[LARGEST_ACCESS], before[LARGEST_ACCESS];
    HAZARD(__pthread_self()) = 0;
    memcpy(value, self->bounce, size);
    memcpy(before, self->before, size);
    if (!owner(address, size)->cache.frames)
        move(address, value, size, true);
    else
        for (size_t i = 0; i < size; i++)
            if (value[i] != before[i])
                move(address + i, value + i, 1, true);
    store_leave();
}

hidden void __store_serve(struct registers *r, unsigned request)
{
    int kind = request & 255, saved_errno = errno;
    if (kind == ASKS_SYSTEM_CALL) {
        struct call call = {r->ax, {r->di, r->si, r->dx, r->r10, r->r8, r->r9}, NULL};
        r->ax = (uint64_t)__store_system_call(&call);
    } else if (kind == ASKS_STRING) {
        __store_string(r, request >> 8);
    } else if (kind == ASKS_WRITTEN) {
        finish_write();
    } else {
        r->r11 = translate(r->r11, request >> 8, kind);
    }
    errno = saved_errno;
}
