/* The pages that are in memory. Each hangs from its parent, so a tree is its own index. */
#ifndef EFS_STORE_CACHE_H
#define EFS_STORE_CACHE_H

#include "efs/store/store.h"

struct page {
    struct tree *tree;
    struct page *parent;    /* or NULL for the top */
    struct page **children; /* FANOUT of them, if it is an index page */
    TAILQ_ENTRY(page) link;
    uint8_t slot;   /* in the parent */
    uint8_t level;  /* 0 for data */
    uint8_t cached; /* children */
    bool dirty;
    bool placed; /* dirty, and its pointer has the new block already */
    bool idle;   /* clean and childless, so that it can be dropped */
    union {
        _Alignas(16) uint8_t bytes[EFS_BLOCK];
        struct pointer pointers[FANOUT];
    };
};

/* Where a page is, or would be. */
struct position {
    struct tree *tree;
    struct page *parent;
    unsigned slot;
};

static inline struct position position_of(const struct page *page)
{
    return (struct position){page->tree, page->parent, page->slot};
}

static inline struct page **page_at(struct position at)
{
    return at.parent ? &at.parent->children[at.slot] : &at.tree->top;
}

static inline struct pointer *pointer_at(struct position at)
{
    return at.parent ? &at.parent->pointers[at.slot] : &at.tree->root.top;
}

/* A clean page whose bytes are not set, or NULL. It may drop any idle page but the parent. */
struct page *page_new(struct position at, unsigned level);

/* It must have no children. */
void page_drop(struct page *page);

void page_set_dirty(struct page *page, bool dirty);

/* Makes it the last to be dropped. */
void page_touch(struct page *page);

/* After every tree is forgotten. */
void cache_free(struct store *store);

#endif
