/* The image as a whole: opening, locking, room, and when to commit. */
#include "efs/files/files.h"

#include <sodium.h>

int begin_reading(struct efs *fs)
{
    pthread_mutex_lock(&fs->mutex);
    return fs->store.stopped ? -EIO : 0;
}

long end_reading(struct efs *fs, long result)
{
    nodes_trim(fs);
    pthread_mutex_unlock(&fs->mutex);
    return result;
}

int begin_changing(struct efs *fs)
{
    pthread_mutex_lock(&fs->changing);
    int error = begin_reading(fs);
    return fs->store.read_only ? -EROFS : error;
}

long end_changing(struct efs *fs, long result)
{
    fs->busy = NULL;
    end_reading(fs, 0);
    pthread_mutex_unlock(&fs->changing);
    return result;
}

/* ---- Commits --------------------------------------------------------------------------------- */

static int write_back(struct efs *fs)
{
    int error = nodes_write_back(fs);
    return error ? error : tree_flush(&fs->tables_tree);
}

static int prepare(struct efs *fs)
{
    int error = write_back(fs);
    if (error)
        return error;
    fs->store.commit.tables = fs->tables_tree.root;
    return commit_prepare(&fs->store);
}

int commit(struct efs *fs)
{
    struct store *store = &fs->store;
    int error = anchor_advance(store);
    if (error || (!store->changed && !fs->dirty.count) || (error = prepare(fs)))
        return error;
    pthread_mutex_unlock(&fs->mutex);
    error = commit_publish(store, false);
    pthread_mutex_lock(&fs->mutex);
    commit_finish(store);
    return error;
}

int efs_sync(struct efs *fs)
{
    int error = begin_changing(fs);
    return end_changing(fs, error == -EROFS ? 0 : error ? error : commit(fs));
}

/*
 * The key changes in a commit that changes nothing else, and whose two copies are durable before
 * the anchor moves. So after a crash either key that opens the image finds the same files.
 */
int efs_change_key(struct efs *fs, const struct efs_key *key)
{
    struct sealer sealer;
    int error = sealer_new(&sealer, key);
    if (error)
        return say(&fs->store, error, "the new key cannot be used: %s", strerror(-error));
    if (!(error = begin_changing(fs)) && !(error = commit(fs))) {
        fs->store.sealer = sealer;
        if ((error = commit_all(&fs->store, true)))
            say(&fs->store, 0, "the key may have changed: keep both keys until one has opened it");
    }
    sodium_memzero(&sealer, sizeof sealer);
    return end_changing(fs, error);
}

static bool is_limit(uint64_t limit)
{
    return limit >= EFS_MIN_LIMIT && limit <= EFS_MAX_LIMIT;
}

int efs_change_limit(struct efs *fs, uint64_t limit)
{
    int error = begin_changing(fs);
    if (!error && (!is_limit(limit) || limit / EFS_BLOCK < fs->store.commit.blocks))
        error = -EINVAL;
    if (!error) {
        fs->store.commit.limit = limit / EFS_BLOCK;
        fs->store.changed = true;
        error = commit(fs);
    }
    return end_changing(fs, error);
}

/* ---- Room ------------------------------------------------------------------------------------ */

/*
 * The most blocks that one change takes. A few statements rebalance a few paths of SQLite's trees,
 * which dirties MANY pages at most, and perhaps each of its maps of pointers with an index page. In
 * small tables it is all pages and a FEW new ones. A FEW more are for two paths in a file's tree.
 */
enum { FEW = 16, MANY = 160, PAGES_PER_MAP = EFS_BLOCK / 5 };

/* Waiting for a commit is better than growing if it frees a quarter of the image, and this much. */
enum { WORTH_A_COMMIT = (8 << 20) / EFS_BLOCK };

static uint64_t all_pages(const struct root *root)
{
    return root->pages + root->pages / (FANOUT - 1) + root->height;
}

/* The most pages of the tables that writing back the dirty nodes makes dirty. */
static uint64_t rows_owed(const struct efs *fs)
{
    const struct root *tables = &fs->tables_tree.root;
    return MIN(fs->dirty.count * (1 + tables->height), all_pages(tables));
}

static uint64_t blocks_needed(const struct efs *fs, bool adds)
{
    const struct root *tables = &fs->tables_tree.root;
    uint64_t change = MIN(all_pages(tables) + FEW, MANY + 2 * tables->pages / PAGES_PER_MAP) + FEW;
    return space_owed(&fs->store) + rows_owed(fs) + (adds ? 2 * change + FEW : change);
}

static uint64_t shortage(const struct efs *fs, bool adds)
{
    uint64_t needed = blocks_needed(fs, adds), available = space_available(&fs->store);
    return needed > available ? needed - available : 0;
}

static int grow(struct efs *fs, bool adds)
{
    uint64_t blocks = shortage(fs, adds);
    return blocks ? space_grow(&fs->store, blocks) : 0;
}

int make_room(struct efs *fs, bool adds)
{
    struct store *store = &fs->store;
    if (store->stopped)
        return -EIO;
    uint64_t dirty = store->dirty - store->space.dirty + rows_owed(fs);
    bool is_crowded =
        dirty * EFS_BLOCK > store->cache_limit / 2 || fs->dirty.count > fs->node_limit / 2;
    int error = is_crowded ? write_back(fs) : 0;
    if (error || !shortage(fs, adds))
        return error;
    if (store->pending < MAX(store->commit.blocks / 4, WORTH_A_COMMIT) &&
        (error = grow(fs, adds)) != -ENOSPC)
        return error;
    error = commit(fs);
    return error ? error : grow(fs, adds);
}

int efs_statvfs(struct efs *fs, struct statvfs *status)
{
    int error = begin_reading(fs);
    const struct commit *state = &fs->store.commit;
    uint64_t unused = state->limit - MIN(state->used + fs->store.dirty, state->limit);
    uint64_t available = state->limit - MIN(state->used + blocks_needed(fs, true), state->limit);
    *status = (struct statvfs){
        .f_bsize = EFS_BLOCK,
        .f_frsize = EFS_BLOCK,
        .f_blocks = state->limit,
        .f_bfree = unused,
        .f_bavail = MIN(available, unused),
        .f_files = state->limit,
        .f_ffree = available,
        .f_favail = available,
        .f_flag = ST_NOATIME | (fs->store.read_only ? ST_RDONLY : 0),
        .f_namemax = NAME_MAX,
    };
    return end_reading(fs, error);
}

/* ---- Opening and closing --------------------------------------------------------------------- */

static void discard(struct efs *fs)
{
    tables_close(fs);
    nodes_free(fs);
    tree_forget(&fs->tables_tree);
    store_free(&fs->store);
    pthread_mutex_destroy(&fs->changing);
    pthread_mutex_destroy(&fs->mutex);
    free(fs);
}

static int make_root(struct efs *fs, const struct efs_options *options)
{
    struct efs_new what = {S_IFDIR | 0755, options->user, options->group, NULL};
    struct node *root;
    fs->store.commit.next_inode = EFS_ROOT;
    int error = node_new(fs, &what, &root);
    if (error)
        return error;
    node_dirty(fs, root);
    root->record.parent = EFS_ROOT;
    error = make_room(fs, true);
    return error ? error : commit(fs);
}

/* A sixteenth of the cache is for inodes, and one for SQLite. */
static int load(struct efs *fs, const struct efs_key *key, const struct efs_options *options,
                uint64_t cache, bool create)
{
    struct store *store = &fs->store;
    uint64_t limit = options->limit ? options->limit : EFS_DEFAULT_LIMIT;
    if (create && !is_limit(limit))
        return say(store, -EINVAL, "the limit of an image must be from 1 MiB to 16 TiB");
    if (cache < EFS_MIN_CACHE)
        return say(store, -EINVAL, "the cache must have at least 1 MiB");
    if (options->read_only && (create || options->reset_anchor))
        return say(store, -EROFS, "this needs to write to the image");

    int error = create ? store_create(store, key, limit)
                       : store_open(store, key, options->reset_anchor);
    fs->tables_tree = (struct tree){.store = store, .root = store->commit.tables};
    if (error || (error = nodes_init(fs, cache / 16)) ||
        (error = tables_open(fs, create, cache / 16)) || store->read_only)
        return error;
    if ((create && (error = make_root(fs, options))) ||
        (error = anchor_attach(store, options->reset_anchor)))
        return error;
    nodes_reclaim_orphans(fs); /* what cannot go now waits for the next time */
    return store->stopped ? -EIO : 0;
}

static int start(struct efs **result, const struct efs_host *host, const struct efs_key *key,
                 const struct efs_options *options, bool create)
{
    enum { SQLITE_ITSELF = 160 << 10 };
    uint64_t cache = options->cache ? options->cache : EFS_DEFAULT_CACHE;
    struct efs *fs = aligned_alloc(_Alignof(struct efs), sizeof *fs);
    int error = -ENOMEM;
    *result = NULL;
    if (fs) {
        memset(fs, 0, sizeof *fs);
        pthread_mutex_init(&fs->changing, NULL);
        pthread_mutex_init(&fs->mutex, NULL);
        store_init(&fs->store, host, options->read_only,
                   cache - cache / 8 - cache / 128 - sizeof *fs - SQLITE_ITSELF);
        begin_changing(fs);
        if ((error = end_changing(fs, load(fs, key, options, cache, create))))
            discard(fs);
        else
            *result = fs;
    }
    if (error == -ENOMEM || error == -ENOSPC)
        host->say(host->context, error == -ENOMEM ? "there is not enough memory for the image"
                                                  : "there is no space for the image");
    return error;
}

int efs_create(struct efs **fs, const struct efs_host *host, const struct efs_key *key,
               const struct efs_options *options)
{
    return start(fs, host, key, options, true);
}

int efs_open(struct efs **fs, const struct efs_host *host, const struct efs_key *key,
             const struct efs_options *options)
{
    return start(fs, host, key, options, false);
}

int efs_close(struct efs *fs)
{
    int error = begin_changing(fs);
    if (!error) {
        nodes_reclaim_orphans(fs);
        error = fs->store.stopped ? -EIO : commit(fs);
    }
    if (!error)
        error = commit_sync_spare(&fs->store);
    end_changing(fs, 0);
    discard(fs);
    return error == -EROFS ? 0 : error;
}
