/*
 * Which blocks are in use: a tree with a bit for each, its own among them. A block is taken only if
 * it is free both now and in the last commit.
 */
#include "efs/store/store.h"

/* The image grows by an eighth, within these bounds. */
enum { MIN_GROWTH = 16, MAX_GROWTH = (64 << 20) / EFS_BLOCK };

int space_init(struct store *store)
{
    store->space = (struct tree){.store = store, .root = store->commit.space};
    store->committed = calloc(space_groups(store) + 1, sizeof *store->committed);
    return store->committed ? 0 : -ENOMEM;
}

void space_committed(struct store *store)
{
    for (uint64_t group = 0; group < space_groups(store); group++) {
        free(store->committed[group]);
        store->committed[group] = NULL;
    }
    store->pending = 0;
}

void space_free(struct store *store)
{
    if (store->committed)
        space_committed(store);
    free(store->committed);
    tree_forget(&store->space);
}

static int grow_to(struct store *store, uint64_t blocks)
{
    uint64_t groups = space_groups(store), more = howmany(blocks, GROUP) - groups;
    if (more) {
        uint64_t **committed = realloc(store->committed, (groups + more) * sizeof *committed);
        if (!committed)
            return -ENOMEM;
        memset(committed + groups, 0, more * sizeof *committed);
        store->committed = committed;
    }
    uint64_t size = store->commit.blocks * EFS_BLOCK;
    int error = store->host.reserve(store->host.context, size, blocks * EFS_BLOCK - size);
    if (error == -ENOSPC || error == -EDQUOT || error == -EFBIG)
        return -ENOSPC;
    if (error)
        return say(store, -EIO, "the image cannot grow: %s", strerror(-error));
    store->commit.blocks = blocks;
    return 0;
}

int space_grow(struct store *store, uint64_t blocks)
{
    uint64_t now = store->commit.blocks, limit = store->commit.limit;
    if (blocks > limit - now)
        return -ENOSPC;
    uint64_t ample = MIN(MIN(MAX(now / 8, MIN_GROWTH), MAX_GROWTH), limit - now);
    int error = ample > blocks ? grow_to(store, now + ample) : -ENOSPC;
    return error == -ENOSPC ? grow_to(store, now + blocks) : error;
}

static int mark(struct store *store, uint64_t block, bool used)
{
    uint8_t *bits;
    uint64_t **committed = &store->committed[block / GROUP], bit = block % GROUP;
    if (tree_change(&store->space, block / GROUP, &bits))
        return stop(store, "the map of free space cannot be read");
    if (!*committed) {
        if (!(*committed = malloc(EFS_BLOCK)))
            return stop(store, "memory ran out");
        memcpy(*committed, bits, EFS_BLOCK);
    }
    if ((bits[bit / 8] >> bit % 8 & 1) == used)
        return stop(store, "the map of free space is wrong");
    bits[bit / 8] ^= 1 << bit % 8;
    store->commit.used += used ? 1 : -1;
    store->pending += (*committed)[bit / 64] >> bit % 64 & 1;
    return 0;
}

int space_release(struct store *store, uint64_t block)
{
    if (block < HEADER_COPIES || block >= store->commit.blocks) /* an old key can forge a pointer */
        return stop(store, "a page lies outside the image");
    return mark(store, block, false);
}

/* Moves `block` to the first that can be taken, or else to the next group, and then gives 0. */
static int search_group(struct store *store, uint64_t *block)
{
    const uint8_t *bits;
    uint64_t group = *block / GROUP;
    if (tree_read(&store->space, group, 1, &bits))
        return stop(store, "the map of free space cannot be read");
    for (; *block / GROUP == group; *block = (*block | 63) + 1) {
        uint64_t word = *block % GROUP / 64, taken = 0;
        if (bits)
            memcpy(&taken, bits + word * 8, 8);
        if (store->committed[group])
            taken |= store->committed[group][word];
        uint64_t vacant = ~taken >> *block % 64;
        if (vacant) {
            *block += __builtin_ctzll(vacant);
            return 1;
        }
    }
    return 0;
}

int space_take(struct store *store, uint64_t *block)
{
    int found = space_available(store) ? 0 : space_grow(store, 1);
    *block = store->commit.rotor;
    for (int laps = 0; !found || (found > 0 && *block >= store->commit.blocks);) {
        if (*block >= store->commit.blocks) {
            if (laps++)
                return stop(store, "the map of free space is wrong");
            *block = 0;
        }
        found = search_group(store, block);
    }
    if (found < 0)
        return found;
    store->commit.rotor = *block + 1;
    return mark(store, *block, true);
}
