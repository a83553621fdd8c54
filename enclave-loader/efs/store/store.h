/*
 * The store: sparse arrays of pages, called trees, that change together in atomic commits.
 *
 * Each page is sealed under a new random key, which its parent holds with the tag, and so on up to
 * the header. No block of the last commit is written over. The caller keeps threads apart.
 */
#ifndef EFS_STORE_STORE_H
#define EFS_STORE_STORE_H

#include "efs/store/header.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

enum {
    FANOUT = EFS_BLOCK / sizeof(struct pointer),
    MAX_HEIGHT = 6,
    GROUP = EFS_BLOCK * 8, /* the blocks that one page of the bitmap covers */
    BATCH = 32             /* the most blocks in one call of the host */
};

TAILQ_HEAD(pages, page);

struct tree {
    struct store *store;
    struct root root; /* whole only while `dirty` is 0 */
    struct page *top;
    uint64_t dirty; /* pages. All that are above a dirty page are dirty too. */
};

struct store {
    struct efs_host host;
    bool read_only;
    bool changed;         /* since the last commit */
    _Atomic bool stopped; /* by a failure in the middle of a change: all that is left is to close */
    struct commit commit; /* the next one */
    struct sealer sealer;

    /* commit.c, anchor.c */
    bool spare_unsynced, anchor_behind;

    /* disk.c */
    struct {
        unsigned count;
        uint64_t blocks[BATCH];
        uint8_t keys[BATCH][32];
        _Alignas(64) uint8_t bytes[BATCH][EFS_BLOCK];
    } out;
    struct {
        uint64_t first, count;
        _Alignas(64) uint8_t bytes[BATCH][EFS_BLOCK];
    } in;
    uint64_t last_damaged;

    /* cache.c */
    struct pages idle, spare;
    uint64_t cache_size, cache_limit; /* bytes */
    uint64_t dirty;                   /* pages */

    /* space.c */
    struct tree space;
    uint64_t **committed; /* for each group, its bits at the last commit, or NULL if unchanged */
    uint64_t pending;     /* blocks that are free as of the next commit */
};

/* ---- commit.c -------------------------------------------------------------------------------- */

/* Sets `host`, `read_only` and the cache's size. Free it whatever comes after. */
void store_init(struct store *store, const struct efs_host *host, bool read_only, uint64_t cache);
void store_free(struct store *store);

int store_create(struct store *store, const struct efs_key *key, uint64_t limit);
int store_open(struct store *store, const struct efs_key *key, bool reset_anchor);

/*
 * A commit has three steps, after the caller has flushed its trees and put their roots in
 * `commit`. Trees may be read during the second, which waits for the host, but not changed.
 */
int commit_prepare(struct store *store);
int commit_publish(struct store *store, bool sync_spare);
void commit_finish(struct store *store);
int commit_all(struct store *store, bool sync_spare);

/* Makes the second copy of the header durable, as the next commit would. */
int commit_sync_spare(struct store *store);

/* Whether both copies of the header are as a commit, or a crash in one, leaves them. */
bool headers_are_sound(struct store *store);

/* ---- anchor.c -------------------------------------------------------------------------------- */

/* Whether the anchor allows this state of the image. */
int anchor_check(struct store *store);

/* For writing: brings the anchor up to date, and records in the image whether it has one. */
int anchor_attach(struct store *store, bool reset);

/* Stores the anchor if it is behind. */
int anchor_advance(struct store *store);

/* ---- disk.c ---------------------------------------------------------------------------------- */

/* Gives the host a message, and returns `error`. */
__attribute__((cold, format(printf, 3, 4))) int say(struct store *store, int error,
                                                    const char *format, ...);

/* Sets `stopped`, says why, and returns -EIO. */
__attribute__((cold)) int stop(struct store *store, const char *why);

/* `run` blocks from this one on are likely to be wanted. */
int disk_read(struct store *store, const struct pointer *pointer, unsigned run, void *page);

/* Seals a page for `pointer->block`, and fills in the rest. On failure nothing has changed. */
int disk_write(struct store *store, struct pointer *pointer, const void *page);

/* Hands the host all that was written. What it refuses is kept for the next try. */
int disk_drain(struct store *store);

/* ---- space.c --------------------------------------------------------------------------------- */

int space_init(struct store *store);
void space_free(struct store *store);

int space_take(struct store *store, uint64_t *block);
int space_release(struct store *store, uint64_t block);
void space_committed(struct store *store);

/* Makes the image at least `blocks` larger, or gives -ENOSPC. */
int space_grow(struct store *store, uint64_t blocks);

static inline uint64_t space_groups(const struct store *store)
{
    return howmany(store->commit.blocks, GROUP);
}

static inline uint64_t space_available(const struct store *store)
{
    return store->commit.blocks - store->commit.used - store->pending;
}

/* The most blocks that a commit of the dirty pages takes, with the whole bitmap. */
static inline uint64_t space_owed(const struct store *store)
{
    uint64_t groups = space_groups(store) + 1;
    return store->dirty - store->space.dirty + groups + groups / (FANOUT - 1) + 3;
}

/* ---- tree.c ---------------------------------------------------------------------------------- */

/*
 * Each gives a page's bytes. A clean page lasts until the next call on any tree, and a dirty one
 * until it is flushed. tree_read gives NULL for a hole, and expects `wanted` pages to be read.
 */
int tree_read(struct tree *tree, uint64_t index, uint64_t wanted, const uint8_t **bytes);
int tree_change(struct tree *tree, uint64_t index, uint8_t **bytes);
int tree_replace(struct tree *tree, uint64_t index, uint8_t **bytes); /* the caller fills it all */

/* Drops a page that tree_read just gave, unless it is dirty. The next page gets its memory. */
void tree_pass(const uint8_t *bytes);

/* 1 for a page, 0 for a hole. */
int tree_has(struct tree *tree, uint64_t index);

/* Moves `index` on to the first page, or to the first hole. With no page left it is UINT64_MAX. */
int tree_seek(struct tree *tree, uint64_t *index, bool to_page);

/* Makes a hole of the pages from `from` to before `to`. */
int tree_cut(struct tree *tree, uint64_t from, uint64_t to);

/* Writes the dirty pages to new blocks. After a failure it may be called again. */
int tree_flush(struct tree *tree);

/* Only moves dirty pages to their new blocks, and gives how many it moved. */
long tree_place(struct tree *tree);

/* Drops its pages from the cache, dirty or not. */
void tree_forget(struct tree *tree);

/*
 * Reads every block of a flushed tree from the host, and tells `visit` of each. It gives the number
 * of data pages, or -EIO once it has seen all that it can.
 */
int64_t tree_verify(struct store *store, const struct root *root,
                    void (*visit)(void *context, uint64_t block), void *context);

#endif
