/*
 * Path ORAM (Stefanov and others), with four blocks to a bucket and half as many leaves as blocks.
 *
 * Only the leaf that is read decides a branch or an address, and that is random and new each time.
 * The stash and the position map are scanned whole, and blocks reach their places through a sorting
 * network. A large position map is kept in a smaller ORAM.
 */
#include "store.h"

#ifndef STASH
#define STASH 90
#endif

enum { BLOCK = 64, BUCKET = 4, MOST_HEIGHT = 27, LARGEST_SCAN = 1 << 15, PER_BLOCK = BLOCK / 4 };
enum { KEY_STASHED = 128, KEY_EMPTY };

typedef uint32_t lanes __attribute__((vector_size(16)));

struct block {
    union {
        struct {
            uint32_t id, leaf, key; /* the id is 0 in an empty one */
        };
        lanes head;
    };
    lanes data[BLOCK / sizeof(lanes)];
};

struct oram {
    /* The path from the root, the stash, and the block that is being accessed. */
    struct block work[BUCKET * (MOST_HEIGHT + 1) + STASH + 1];
    uint32_t height, path, count, leaf;
    struct block *tree; /* perhaps in a store */
    struct oram *map;
    size_t scanned;
    lanes positions[]; /* each a leaf plus 1, or 0 before the block's first use */
};

static struct {
    uint32_t numbers[1024], left;
} pool;

static uint32_t random_leaf(const struct oram *o)
{
    if (!pool.left) {
        store_random(pool.numbers, sizeof pool.numbers);
        pool.left = sizeof pool.numbers / sizeof *pool.numbers;
    }
    return pool.numbers[--pool.left] & ((1u << o->height) - 1);
}

/* All ones or all zeros. The compiler is not told which values it has, lest it branch on them. */
static inline uint64_t when(bool condition)
{
    uint64_t mask = condition;
    __asm__("" : "+r"(mask));
    return -mask;
}

static inline uint64_t pick(uint64_t mask, uint64_t yes, uint64_t no)
{
    return no ^ ((yes ^ no) & mask);
}

static inline lanes spread(uint32_t value) { return (lanes){value, value, value, value}; }

static inline uint64_t highest_bit(uint64_t value) { return 63 - __builtin_clzll(value | 1); }

static uint32_t exchange(lanes *table, size_t count, uint32_t index, uint32_t value)
{
    lanes at = {0, 1, 2, 3}, found = {0};
    for (size_t i = 0; i < count; i++, at += 4) {
        lanes mask = (lanes)(at == index);
        found |= table[i] & mask;
        table[i] ^= (table[i] ^ value) & mask;
    }
    return found[0] | found[1] | found[2] | found[3];
}

static void move_path(struct oram *o, bool writes)
{
    for (uint32_t level = 0; level <= o->height; level++) {
        size_t node = (((size_t)1 << o->height) + o->leaf) >> (o->height - level);
        struct block *bucket = o->tree + BUCKET * (node - 1), *own = o->work + BUCKET * level;
        store_copy(writes ? bucket : own, writes ? own : bucket, BUCKET * sizeof *own);
    }
}

/* Gives each block the deepest free place on the path that it may have, as its key. */
static void assign(struct oram *o)
{
    uint64_t low = o->path < 64 ? (UINT64_C(1) << o->path) - 1 : UINT64_MAX;
    uint64_t high = o->path > 64 ? (UINT64_C(1) << (o->path - 64)) - 1 : 0;
    for (int empty = 0; empty <= 1; empty++)
        for (struct block *block = o->work; block < o->work + o->count; block++) {
            uint64_t is_turn = when((block->id == 0) == empty);
            uint64_t apart = empty ? 0 : highest_bit(2 * (uint64_t)(block->leaf ^ o->leaf));
            uint64_t reach = o->path - BUCKET * apart, part = (UINT64_C(1) << reach % 64) - 1;
            uint64_t is_deep = when(reach >= 64);
            uint64_t lower = low & (part | is_deep) & is_turn,
                     upper = high & part & is_deep & is_turn;
            uint64_t in_upper = when(upper), is_placed = when(lower | upper);
            uint64_t bit = highest_bit(pick(in_upper, upper, lower));
            high ^= UINT64_C(1) << bit & in_upper;
            low ^= UINT64_C(1) << bit & is_placed & ~in_upper;
            uint64_t key = pick(is_placed, bit + (64 & in_upper), KEY_STASHED + empty);
            block->key = (uint32_t)pick(is_turn, key, block->key);
        }
}

static inline void order(struct block *restrict first, struct block *restrict second)
{
    lanes mask = spread((uint32_t)when(first->key > second->key));
    lanes change = (first->head ^ second->head) & mask;
    first->head ^= change;
    second->head ^= change;
#pragma GCC unroll 4
    for (size_t i = 0; i < BLOCK / sizeof(lanes); i++) {
        change = (first->data[i] ^ second->data[i]) & mask;
        first->data[i] ^= change;
        second->data[i] ^= change;
    }
}

/* Batcher's merge exchange: which pairs it compares depends only on the count. */
static void sort(struct block *blocks, uint32_t count)
{
    uint32_t top = 1u << highest_bit(count - 1);
    for (uint32_t p = top; p; p /= 2)
        for (uint32_t q = top, r = 0, d = p; d; d = q - p, q /= 2, r = p)
            for (uint32_t i = r; i + d < count; i = ((i + 1) & p) == r ? i + 1 : i + 1 + p)
                order(blocks + i, blocks + i + d);
}

static void put_back(struct oram *o)
{
    assign(o);
    sort(o->work, o->count);
    move_path(o, true);
    if (o->work[o->count - 1].id)
        store_fail(SIGABRT, "oram: the stash has overflowed");
}

/* The block's bytes, which may be changed until put_back. */
static lanes *fetch(struct oram *o, uint32_t index)
{
    uint32_t leaf = random_leaf(o), position;
    if (o->map) {
        position = exchange(fetch(o->map, index / PER_BLOCK), PER_BLOCK / 4, index % PER_BLOCK,
                            leaf + 1);
        put_back(o->map);
    } else {
        position = exchange(o->positions, o->scanned, index, leaf + 1);
    }
    o->leaf = (uint32_t)pick(when(position), position - 1, random_leaf(o));
    move_path(o, false);
    struct block found = {.id = index + 1, .leaf = leaf}, *last = o->work + o->count - 1;
    for (struct block *block = o->work; block < last; block++) {
        uint32_t mask = (uint32_t)when(block->id == index + 1);
        for (size_t i = 0; i < BLOCK / sizeof(lanes); i++)
            found.data[i] |= block->data[i] & mask;
        block->id &= ~mask;
    }
    *last = found;
    return last->data;
}

/* The bytes are picked from a copy that lies in one cache line. */
static int serve(struct oram *o, uint64_t offset, char *to, const char *from, size_t size)
{
    _Alignas(BLOCK) char line[BLOCK];
    for (size_t done = 0, part; done < size; done += part, offset += part) {
        lanes *data = fetch(o, (uint32_t)(offset / BLOCK));
        part = least(size - done, BLOCK - offset % BLOCK);
        memcpy(line, data, BLOCK);
        /* cppcheck-suppress nullPointerArithmetic */
        memcpy(to ? to + done : line + offset % BLOCK, to ? line + offset % BLOCK : from + done,
               part);
        memcpy(data, line, BLOCK);
        put_back(o);
    }
    return 0;
}

static int read_bytes(void *state, uint64_t offset, void *to, size_t size)
{
    return serve(state, offset, to, NULL, size);
}

static int write_bytes(void *state, uint64_t offset, const void *from, size_t size)
{
    return serve(state, offset, NULL, from, size);
}

static void forked(void *state, int in_child)
{
    (void)state;
    if (in_child)
        pool.left = 0;
}

static struct oram *create(uint64_t blocks, occlum_store *below)
{
    size_t scanned = blocks <= LARGEST_SCAN ? (blocks + 3) / 4 : 0;
    uint32_t height = blocks > 2 ? (uint32_t)highest_bit(blocks - 1) : 0;
    size_t own_size = sizeof(struct oram) + scanned * sizeof(lanes);
    size_t size = (((size_t)2 << height) - 1) * BUCKET * sizeof(struct block);
    struct oram *o = store_allocate(own_size);
    if (!o)
        return NULL;
    o->height = height;
    o->path = BUCKET * (height + 1);
    o->count = o->path + STASH + 1;
    o->scanned = scanned;
    o->tree = below ? (void *)store_map(below, size) : store_allocate(size);
    if (o->tree && (scanned || (o->map = create((blocks + PER_BLOCK - 1) / PER_BLOCK, below))))
        return o;
    if (o->tree && below)
        store_unmap(below, (uintptr_t)o->tree, size);
    else if (o->tree)
        __syscall(SYS_munmap, o->tree, size);
    __syscall(SYS_munmap, o, own_size);
    return NULL;
}

occlum_store *occlum_store_oram(uint64_t size, occlum_store *below)
{
    static const struct occlum_store_type type = {"oram", read_bytes, write_bytes, NULL, forked};
    if (!size || size > (uint64_t)BLOCK << (MOST_HEIGHT + 1) ||
        (below && below == __store_files.store)) {
        errno = EINVAL;
        return NULL;
    }
    size = whole_pages(size);
    struct oram *o = create(size / BLOCK, below);
    occlum_store *store = o ? store_create(&type, o, size, 0, DIRECT_SLOTS) : NULL;
    if (store)
        store->is_oram = true;
    else
        errno = ENOMEM;
    return store;
}
