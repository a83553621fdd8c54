/* malloc and its like. Each store has a heap of musl's own allocator, whose records are ordinary.
 */
#include "store.h"

#include <stdlib.h>

/* What the allocator asks of libc. It runs under the lock, on the store that is `chosen`. */
#define MALLOC_GLUE_H
#define size_classes __store_size_classes
#define ctx (*__store_heap)
#define alloc_meta __store_alloc_meta
#define is_allzero __store_is_all_zero
#define malloc __store_malloc
#define realloc __store_realloc
#define free __store_free
#define aligned_alloc __store_aligned_alloc
#define malloc_usable_size __store_usable_size
#define assert(condition) ((condition) ? (void)0 : a_crash())
#define USE_MADV_FREE 0
#define DISABLE_ALIGNED_ALLOC 0
#define MT 0
#define RDLOCK_IS_EXCLUSIVE 1
#define LOCK_OBJ_DEF struct unused
#define rdlock() (void)0
#define wrlock() (void)0
#define unlock() (void)0
#define upgradelock() (void)0
#define brk(address) ((uintptr_t)-1)
#define madvise(...) (void)0
#define mprotect __mprotect
#define mmap(at, size, protection, ...)                                                            \
    ((protection) == PROT_NONE ? __mmap(at, size, protection, __VA_ARGS__) : map(size))
#define munmap(start, size) store_unmap(chosen, (uintptr_t)(start), size)
#define mremap(start, old_size, size, flags) resize(start, old_size, size)

static occlum_store *chosen;

static uint64_t get_random_secret(void)
{
    uint64_t secret;
    store_random(&secret, sizeof secret);
    return secret;
}

static void *map(size_t size)
{
    uint64_t start = store_map(chosen, size);
    if (!start)
        errno = ENOMEM;
    return start ? (void *)start : MAP_FAILED;
}

static void *resize(void *start, size_t old_size, size_t size)
{
    if (size < old_size)
        store_unmap(chosen, (uintptr_t)start + size, old_size - size);
    else if (!store_map_at(chosen, (uintptr_t)start + old_size, size - old_size))
        return MAP_FAILED;
    return start;
}

#pragma GCC visibility push(hidden)
void *malloc(size_t);
void free(void *);
#include <../malloc/mallocng/malloc.c>
#include <../malloc/mallocng/free.c>
#include <../malloc/mallocng/realloc.c>
#include <../malloc/mallocng/aligned_alloc.c>
#include <../malloc/mallocng/malloc_usable_size.c>
#pragma GCC visibility pop

/* A store's own code may use the heap of the store below it. */
struct turn {
    occlum_store *outer;
    bool has_lock;
};

static inline struct turn begin(occlum_store *store)
{
    bool has_lock = store_lock();
    struct turn turn = {chosen, has_lock};
    if (!store->heap && !(store->heap = store_allocate(sizeof *store->heap)))
        store_fail(SIGABRT, store->name, ": no memory is left for the heap's records");
    chosen = store;
    __store_heap = store->heap;
    return turn;
}

static inline void *end(struct turn turn, void *result)
{
    if ((chosen = turn.outer))
        __store_heap = chosen->heap;
    store_unlock(turn.has_lock);
    return result;
}

static occlum_store *start_heap(occlum_store *volatile *heap)
{
    const struct settings *settings = &store_settings;
    store_enter();
    if (!*heap) {
        bool has_paging = settings->heap != HEAP_ORAM;
        occlum_store *store = has_paging ? occlum_store_paging(settings->cache, NULL) : NULL;
        if (settings->heap != HEAP_PAGING && (store || !has_paging))
            store = occlum_store_oram(settings->size, store);
        if (!store)
            store_fail(SIGABRT, "cannot start the heap's store: ", strerror(errno),
                       "; its cache, or an ORAM's tree, must fit in the loader's --memory");
        *heap = store;
    }
    store_leave();
    return *heap;
}

/* The store for a block of this size, if any. A store's own code gets ordinary memory. */
static inline occlum_store *choose(size_t size)
{
    static occlum_store *volatile heap;
    const struct settings *settings = &store_settings;
    if (!settings->heap || (settings->over && size <= settings->over) || store_self.busy)
        return NULL;
    return heap ? heap : start_heap(&heap);
}

static inline occlum_store *holder(const void *block)
{
    return __store_slots[(uintptr_t)block >> SLOT_BITS & (SLOTS - 1)];
}

void *__real_malloc(size_t), *__real_calloc(size_t, size_t), *__real_realloc(void *, size_t);
void *__real_aligned_alloc(size_t, size_t);
void __real_free(void *);
size_t __real_malloc_usable_size(void *);

void *occlum_store_alloc(occlum_store *store, size_t size)
{
    if (!store || store == __store_files.store) {
        errno = EINVAL;
        return NULL;
    }
    struct turn turn = begin(store);
    void *block = malloc(size);
    bool is_zero = !block || is_allzero(block);
    end(turn, block);
    return is_zero ? block : memset(block, 0, size);
}

void *__wrap_malloc(size_t size)
{
    occlum_store *store = choose(size);
    if (!store)
        return __real_malloc(size);
    struct turn turn = begin(store);
    return end(turn, malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
    size_t total;
    occlum_store *store = __builtin_mul_overflow(count, size, &total) ? NULL : choose(total);
    return store ? occlum_store_alloc(store, total) : __real_calloc(count, size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    occlum_store *store = choose(size);
    if (!store)
        return __real_aligned_alloc(alignment, size);
    struct turn turn = begin(store);
    return end(turn, aligned_alloc(alignment, size));
}

void __wrap_free(void *block)
{
    occlum_store *store = holder(block);
    if (!store) {
        __real_free(block);
        return;
    }
    struct turn turn = begin(store);
    free(block);
    end(turn, NULL);
}

void *__wrap_realloc(void *block, size_t size)
{
    occlum_store *store = holder(block);
    if (store) {
        struct turn turn = begin(store);
        return end(turn, realloc(block, size));
    }
    if (!choose(size))
        return __real_realloc(block, size);
    void *moved = __wrap_malloc(size);
    if (moved && block) {
        memcpy(moved, block, least(size, __real_malloc_usable_size(block)));
        __real_free(block);
    }
    return moved;
}

size_t __wrap_malloc_usable_size(void *block)
{
    occlum_store *store = holder(block);
    if (!store)
        return __real_malloc_usable_size(block);
    struct turn turn = begin(store);
    size_t size = malloc_usable_size(block);
    end(turn, NULL);
    return size;
}
