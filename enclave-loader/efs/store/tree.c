/* A sparse array of pages, under index pages that hold the keys and tags of those below. */
#include "efs/store/cache.h"

#define SQUARE ((uint64_t)FANOUT * FANOUT)

/* The data pages under a page of each level. */
static const uint64_t spans[MAX_HEIGHT + 1] = {
    1, FANOUT, SQUARE, SQUARE * FANOUT, SQUARE * SQUARE, SQUARE * SQUARE * FANOUT,
    SQUARE * SQUARE * SQUARE};

enum purpose { READ, CHANGE, REPLACE };

static struct position top_of(struct tree *tree)
{
    return (struct position){tree, NULL, 0};
}

static struct position below(struct page *page, unsigned slot)
{
    return (struct position){page->tree, page, slot};
}

static bool is_hole(struct position at)
{
    return !*page_at(at) && !pointer_at(at)->block;
}

/* How many of these pointers lead to one block after another. */
static unsigned run_of(const struct pointer *pointers, uint64_t most)
{
    unsigned run = 1;
    while (run < MIN(most, BATCH) && pointers[run].block == pointers[0].block + run)
        run++;
    return run;
}

/* Brings in the page at a position. To READ a hole gives NULL. */
static int enter(struct position at, unsigned level, enum purpose purpose, uint64_t wanted,
                 struct page **result)
{
    struct page *page = *page_at(at);
    const struct pointer *pointer = pointer_at(at);
    *result = NULL;
    if (page) {
        page_touch(page);
    } else if (!pointer->block && purpose == READ) {
        return 0;
    } else if (!(page = page_new(at, level))) {
        return -ENOMEM;
    } else if (!pointer->block) {
        if (purpose != REPLACE)
            memset(page->bytes, 0, EFS_BLOCK);
        at.tree->root.pages += level == 0;
    } else if (purpose != REPLACE) {
        unsigned run = at.parent ? run_of(pointer, MIN(wanted, FANOUT - at.slot)) : 1;
        int error = disk_read(at.tree->store, pointer, run, page->bytes);
        if (error) {
            page_drop(page);
            return error;
        }
    }
    if (purpose != READ)
        page_set_dirty(page, true);
    *result = page;
    return 0;
}

/* Puts a new top above the tree. */
static int heighten(struct tree *tree)
{
    if (tree->root.height == MAX_HEIGHT)
        return -EFBIG;
    if (!is_hole(top_of(tree))) {
        /* It starts in a tree of its own, since making it may drop the old top. */
        struct tree apart = {.store = tree->store};
        struct page *page = page_new(top_of(&apart), tree->root.height + 1);
        if (!page)
            return -ENOMEM;
        page->tree = tree;
        memset(page->bytes, 0, EFS_BLOCK);
        page->pointers[0] = tree->root.top;
        if (tree->top) {
            page->children[0] = tree->top;
            page->cached = 1;
            tree->top->parent = page;
        }
        tree->root.top = (struct pointer){0};
        tree->top = page;
        page_set_dirty(page, true);
    }
    tree->root.height++;
    return 0;
}

/* Finds where a data page belongs. To READ, it gives 0 if there is no such place, and else 1. */
static int descend(struct tree *tree, uint64_t index, enum purpose purpose, struct position *at)
{
    while (index >= spans[tree->root.height]) {
        int error = purpose == READ ? 0 : heighten(tree);
        if (error || purpose == READ)
            return error;
    }
    *at = top_of(tree);
    for (unsigned level = tree->root.height; level > 0; level--) {
        struct page *page;
        int error = enter(*at, level, purpose, 1, &page);
        if (!page)
            return error;
        *at = below(page, index / spans[level - 1] % FANOUT);
    }
    return 1;
}

static int get(struct tree *tree, uint64_t index, enum purpose purpose, uint64_t wanted,
               uint8_t **bytes)
{
    struct position at;
    struct page *page = NULL;
    int result = descend(tree, index, purpose == READ ? READ : CHANGE, &at);
    if (result > 0)
        result = enter(at, 0, purpose, wanted, &page);
    *bytes = page ? page->bytes : NULL;
    return result;
}

int tree_read(struct tree *tree, uint64_t index, uint64_t wanted, const uint8_t **bytes)
{
    uint8_t *found;
    int error = get(tree, index, READ, wanted, &found);
    *bytes = found;
    return error;
}

int tree_change(struct tree *tree, uint64_t index, uint8_t **bytes)
{
    return get(tree, index, CHANGE, 1, bytes);
}

int tree_replace(struct tree *tree, uint64_t index, uint8_t **bytes)
{
    return get(tree, index, REPLACE, 1, bytes);
}

void tree_pass(const uint8_t *bytes)
{
    struct page *page = (struct page *)(bytes - offsetof(struct page, bytes));
    if (page->idle)
        page_drop(page);
}

int tree_has(struct tree *tree, uint64_t index)
{
    struct position at;
    int result = descend(tree, index, READ, &at);
    return result > 0 ? !is_hole(at) : result;
}

/* ---- Walks. `first` is the index of the first data page under a position. -------------------- */

/* Gives 1 if it found one. Else `index` has moved past this position. */
static int seek(struct position at, unsigned level, uint64_t first, uint64_t *index, bool to_page)
{
    if (is_hole(at) || level == 0) {
        if (is_hole(at) != to_page)
            return 1;
        *index = first + spans[level];
        return 0;
    }
    struct page *page;
    int result = enter(at, level, READ, 1, &page);
    uint64_t span = spans[level - 1];
    for (uint64_t slot = (*index - first) / span; !result && slot < FANOUT; slot++)
        result = seek(below(page, slot), level - 1, first + slot * span, index, to_page);
    return result;
}

int tree_seek(struct tree *tree, uint64_t *index, bool to_page)
{
    unsigned height = tree->root.height;
    int result = *index < spans[height] ? seek(top_of(tree), height, 0, index, to_page) : 0;
    if (!result && to_page)
        *index = UINT64_MAX;
    return MIN(result, 0);
}

static bool is_empty(struct page *page)
{
    for (unsigned slot = 0; slot < FANOUT; slot++)
        if (!is_hole(below(page, slot)))
            return false;
    return true;
}

static int cut(struct position at, unsigned level, uint64_t first, uint64_t from, uint64_t to)
{
    uint64_t end = first + spans[level];
    if (end <= from || first >= to || is_hole(at))
        return 0;
    if (level == 0) {
        at.tree->root.pages--;
    } else {
        struct page *page;
        int error = enter(at, level, CHANGE, 1, &page);
        for (unsigned slot = 0; !error && slot < FANOUT; slot++)
            error = cut(below(page, slot), level - 1, first + slot * spans[level - 1], from, to);

        /* A damaged file can be removed. The blocks that only a lost index knew stay in use. */
        bool is_lost = !page && error == -EIO && from <= first && end <= to;
        if (!is_lost && (error || !is_empty(page)))
            return error;
    }
    if (*page_at(at))
        page_drop(*page_at(at));
    uint64_t block = pointer_at(at)->block;
    *pointer_at(at) = (struct pointer){0};
    return block ? space_release(at.tree->store, block) : 0;
}

int tree_cut(struct tree *tree, uint64_t from, uint64_t to)
{
    int error = from < to ? cut(top_of(tree), tree->root.height, 0, from, to) : 0;
    if (is_hole(top_of(tree)))
        tree->root = (struct root){0};
    return error == -ENOMEM ? stop(tree->store, "memory ran out") : error;
}

static int place(struct page *page)
{
    uint64_t block;
    int error = space_take(page->tree->store, &block);
    if (error)
        return error;
    struct pointer *pointer = pointer_at(position_of(page)); /* that may have heightened the tree */
    uint64_t old = pointer->block;
    pointer->block = block;
    page->placed = true;
    return old ? space_release(page->tree->store, old) : 0;
}

/* Children come first, and in order, so that a file lies in order on the disk. */
static long flush(struct page *page, bool only_place)
{
    long moved = 0;
    if (!page || !page->dirty)
        return 0;
    for (unsigned slot = 0; page->level && slot < FANOUT; slot++) {
        long result = flush(page->children[slot], only_place);
        if (result < 0)
            return result;
        moved += result;
    }
    moved += !page->placed;
    int error = page->placed ? 0 : place(page);
    if (!error && !only_place) {
        error = disk_write(page->tree->store, pointer_at(position_of(page)), page->bytes);
        page_set_dirty(page, error != 0);
    }
    return error ? error : moved;
}

int tree_flush(struct tree *tree)
{
    long result = flush(tree->top, false);
    return MIN(result, 0);
}

long tree_place(struct tree *tree)
{
    return flush(tree->top, true);
}

static void forget(struct page *page)
{
    for (unsigned slot = 0; page->cached; slot++)
        if (page->children[slot])
            forget(page->children[slot]);
    page_drop(page);
}

void tree_forget(struct tree *tree)
{
    if (tree->top)
        forget(tree->top);
}

struct verifier {
    struct store *store;
    void (*visit)(void *context, uint64_t block);
    void *context;
    int64_t pages;
    int error;
};

static void verify(struct verifier *verifier, const struct pointer *pointer, unsigned level,
                   unsigned run)
{
    struct pointer page[FANOUT + 1]; /* room for a whole block */
    if (!pointer->block)
        return;
    verifier->visit(verifier->context, pointer->block);
    verifier->pages += level == 0;
    if (disk_read(verifier->store, pointer, run, page)) {
        verifier->error = -EIO;
        return;
    }
    for (unsigned slot = 0; level && slot < FANOUT; slot++)
        verify(verifier, &page[slot], level - 1, run_of(&page[slot], FANOUT - slot));
}

int64_t tree_verify(struct store *store, const struct root *root,
                    void (*visit)(void *context, uint64_t block), void *context)
{
    struct verifier verifier = {store, visit, context, 0, 0};
    store->in.count = 0;
    store->last_damaged = 0;
    verify(&verifier, &root->top, root->height, 1);
    return verifier.error ? verifier.error : verifier.pages;
}
