#include "efs/store/cache.h"

enum { CHILDREN_SIZE = FANOUT * sizeof(struct page *) };

void page_touch(struct page *page)
{
    struct store *store = page->tree->store;
    if (page->idle)
        TAILQ_REMOVE(&store->idle, page, link);
    page->idle = !page->dirty && !page->cached;
    if (page->idle)
        TAILQ_INSERT_TAIL(&store->idle, page, link);
}

void page_set_dirty(struct page *page, bool dirty)
{
    struct store *store = page->tree->store;
    if (page->dirty == dirty)
        return;
    page->dirty = dirty;
    page->placed = false;
    page->tree->dirty += dirty ? 1 : -1;
    store->dirty += dirty ? 1 : -1;
    store->changed |= dirty;
    page_touch(page);
}

static void count_child(struct page *parent, int change)
{
    if (parent) {
        parent->cached += change;
        page_touch(parent);
    }
}

/* Its memory is kept for the next page: malloc would keep it for the thread that made it. */
void page_drop(struct page *page)
{
    struct store *store = page->tree->store;
    page_set_dirty(page, false);
    TAILQ_REMOVE(&store->idle, page, link);
    *page_at(position_of(page)) = NULL;
    count_child(page->parent, -1);
    if (page->children) {
        free(page->children);
        store->cache_size -= CHILDREN_SIZE;
    }
    TAILQ_INSERT_HEAD(&store->spare, page, link);
}

/* Dirty pages stay. It is for the caller to flush them before they fill the cache. */
static struct page *find_memory(struct store *store)
{
    for (;;) {
        bool is_full = store->cache_size + sizeof(struct page) > store->cache_limit;
        if (is_full && TAILQ_EMPTY(&store->spare) && !TAILQ_EMPTY(&store->idle))
            page_drop(TAILQ_FIRST(&store->idle));
        struct page *page = TAILQ_FIRST(&store->spare);
        if (!page)
            break;
        TAILQ_REMOVE(&store->spare, page, link);
        if (store->cache_size <= store->cache_limit)
            return page;
        free(page);
        store->cache_size -= sizeof *page;
    }
    struct page *page = malloc(sizeof *page);
    store->cache_size += page ? sizeof *page : 0;
    return page;
}

struct page *page_new(struct position at, unsigned level)
{
    struct store *store = at.tree->store;
    struct page **children = level ? calloc(1, CHILDREN_SIZE) : NULL;
    if (level && !children)
        return NULL;
    count_child(at.parent, 1);
    struct page *page = find_memory(store);
    if (!page) {
        count_child(at.parent, -1);
        free(children);
        return NULL;
    }
    store->cache_size += level ? CHILDREN_SIZE : 0;
    memset(page, 0, offsetof(struct page, bytes));
    page->tree = at.tree;
    page->parent = at.parent;
    page->children = children;
    page->slot = at.slot;
    page->level = level;
    page_touch(page);
    return *page_at(at) = page;
}

void cache_free(struct store *store)
{
    for (struct page *page; (page = TAILQ_FIRST(&store->spare));) {
        TAILQ_REMOVE(&store->spare, page, link);
        free(page);
    }
}
