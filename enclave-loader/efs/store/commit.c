/*
 * Blocks 0 and 1 each hold the header. A commit goes: pages, sync, first copy, sync, second copy.
 * So one copy is always whole, and at rest both are alike: damage to either rolls nothing back.
 */
#include "efs/store/cache.h"

#include <inttypes.h>
#include <sodium.h>

static int write_header(struct store *store, unsigned copy, const uint8_t *block)
{
    if (store->host.write(store->host.context, block, EFS_BLOCK, copy * EFS_BLOCK))
        return stop(store, "the header cannot be written");
    return 0;
}

/* After a failure nobody knows which writes were lost, so there is no second try. */
static int sync_host(struct store *store)
{
    int error = store->host.sync(store->host.context);
    if (error) {
        stop(store, "the host failed to sync");
        return error == -ENOSPC || error == -EDQUOT ? -ENOSPC : -EIO;
    }
    store->spare_unsynced = false;
    return 0;
}

int commit_sync_spare(struct store *store)
{
    return store->spare_unsynced ? sync_host(store) : 0;
}

int commit_prepare(struct store *store)
{
    /* Moving a page of the bitmap changes the bitmap, so all move before any is sealed. */
    long result;
    while ((result = tree_place(&store->space)) > 0)
        continue;
    if (result || (result = tree_flush(&store->space)))
        return result;
    store->commit.space = store->space.root;
    return disk_drain(store);
}

int commit_publish(struct store *store, bool sync_spare)
{
    struct commit *commit = &store->commit;
    commit->generation++;
    memcpy(commit->previous_stamp, commit->stamp, sizeof commit->stamp);
    randombytes_buf(commit->stamp, sizeof commit->stamp);
    uint8_t block[EFS_BLOCK];
    header_seal(block, &store->sealer, commit);

    int error;
    if ((error = sync_host(store)) || (error = write_header(store, 0, block)) ||
        (error = sync_host(store)) || (error = write_header(store, 1, block)))
        return error;
    store->spare_unsynced = store->anchor_behind = true;
    if (sync_spare && (error = sync_host(store)))
        return error;
    return anchor_advance(store);
}

void commit_finish(struct store *store)
{
    space_committed(store);
    store->changed = false;
}

int commit_all(struct store *store, bool sync_spare)
{
    int error = commit_prepare(store);
    if (error)
        return error;
    error = commit_publish(store, sync_spare);
    commit_finish(store);
    return error;
}

/* ---- Opening --------------------------------------------------------------------------------- */

struct headers {
    uint8_t blocks[HEADER_COPIES][EFS_BLOCK];
    enum verdict verdicts[HEADER_COPIES];
    struct sealer sealers[HEADER_COPIES];
    struct commit commits[HEADER_COPIES];
    unsigned best;
};

static int read_headers(struct store *store, const struct efs_key *key, struct headers *all)
{
    int error = 0;
    memset(all, 0, sizeof *all);
    for (unsigned i = 0; i < HEADER_COPIES; i++) {
        long got = store->host.read(store->host.context, all->blocks[i], EFS_BLOCK, i * EFS_BLOCK);
        error = got < 0 ? got : error;
        all->sealers[i] = i && key ? all->sealers[0] : store->sealer;
        all->verdicts[i] = header_open(all->blocks[i], key, &all->sealers[i], &all->commits[i]);
    }
    if (all->verdicts[0] == HEADER_GOOD && all->verdicts[1] == HEADER_GOOD)
        all->best = all->commits[1].generation > all->commits[0].generation;
    else
        all->best = all->verdicts[1] > all->verdicts[0];
    return all->verdicts[all->best] == HEADER_GOOD ? 0 : error;
}

static bool are_alike(const struct headers *all)
{
    return !memcmp(all->blocks[0], all->blocks[1], EFS_BLOCK);
}

static bool spare_is_sound(struct store *store, const struct headers *all)
{
    const struct commit *first = &all->commits[0], *second = &all->commits[1];
    if (are_alike(all) || (all->verdicts[0] == HEADER_GOOD && all->verdicts[1] == HEADER_GOOD &&
                           !memcmp(first->previous_stamp, second->stamp, sizeof first->stamp)))
        return true;
    say(store, 0, "block %u of the image, a copy of the header, is damaged: the other copy serves",
        !all->best);
    return false;
}

bool headers_are_sound(struct store *store)
{
    struct headers all;
    read_headers(store, NULL, &all);
    const struct commit *found = &all.commits[all.best];
    bool sound = all.verdicts[all.best] == HEADER_GOOD &&
                 !memcmp(found->stamp, store->commit.stamp, sizeof found->stamp);
    if (!sound)
        say(store, 0, "the header of the image was changed or replayed");
    sound = sound && spare_is_sound(store, &all);
    sodium_memzero(&all, sizeof all);
    return sound;
}

static int refuse(struct store *store, enum verdict verdict)
{
    static const struct {
        int error;
        const char *message;
    } refusals[] = {
        [HEADER_FOREIGN] = {-EMEDIUMTYPE, "this is not an encrypted image"},
        [HEADER_DAMAGED] = {-EIO, "the header of the image is damaged"},
        [HEADER_WRONG_KEY] = {-EKEYREJECTED, "wrong key for this image"},
        [HEADER_WANTS_KEY] = {-EKEYREJECTED, "wrong key: this image takes no passphrase"},
        [HEADER_WANTS_PASSPHRASE] = {-EKEYREJECTED, "wrong key: this image takes a passphrase"},
        [HEADER_NO_MEMORY] = {-ENOMEM, "there is not enough memory to stretch the passphrase"},
        [HEADER_NEWER] = {-EPROTONOSUPPORT, "the image has a newer format than this program reads"},
    };
    return say(store, refusals[verdict].error, "%s", refusals[verdict].message);
}

static int64_t host_size(struct store *store)
{
    int64_t size = store->host.size(store->host.context);
    return size < 0 ? say(store, size, "the image cannot be read: %s", strerror(-size)) : size;
}

/* What is left of a cut image may be read. */
static int check_size(struct store *store)
{
    int64_t size = host_size(store), expected = store->commit.blocks * EFS_BLOCK;
    if (size < 0 || size >= expected)
        return MIN(size, 0);
    return say(store, store->read_only ? 0 : -EIO,
               "the image has been cut: it has %" PRId64 " of its %" PRId64 " bytes", size,
               expected);
}

/* The better copy may be only in the host's memory yet, if a kill came before its sync. */
static int mend_spare(struct store *store, const struct headers *all)
{
    int error = sync_host(store);
    if (!error)
        error = write_header(store, !all->best, all->blocks[all->best]);
    return error ? error : sync_host(store);
}

static int open_from(struct store *store, const struct headers *all, bool reset_anchor)
{
    if (all->verdicts[all->best] != HEADER_GOOD)
        return refuse(store, all->verdicts[all->best]);
    store->sealer = all->sealers[all->best];
    store->commit = all->commits[all->best];
    spare_is_sound(store, all);

    int error;
    if ((error = space_init(store)) || (error = reset_anchor ? 0 : anchor_check(store)) ||
        (error = check_size(store)) || store->read_only)
        return error;
    return are_alike(all) ? 0 : mend_spare(store, all);
}

static int start_sodium(struct store *store)
{
    if (sodium_init() < 0)
        return say(store, -EIO, "libsodium cannot start");
    if (!crypto_aead_aes256gcm_is_available())
        return say(store, -ENOTSUP, "encrypted images need a processor with AES-NI and PCLMULQDQ");
    return 0;
}

int store_open(struct store *store, const struct efs_key *key, bool reset_anchor)
{
    struct headers all;
    int error = start_sodium(store);
    if (error)
        return error;
    if ((error = read_headers(store, key, &all)))
        say(store, 0, "the image cannot be read: %s", strerror(-error));
    else
        error = open_from(store, &all, reset_anchor);
    sodium_memzero(&all, sizeof all);
    return error;
}

int store_create(struct store *store, const struct efs_key *key, uint64_t limit)
{
    int error = start_sodium(store);
    if (error)
        return error;
    int64_t size = host_size(store);
    if (size)
        return size < 0 ? size : say(store, -EEXIST, "the file for a new image is not empty");
    if ((error = sealer_new(&store->sealer, key)))
        return say(store, error, "the key cannot be used: %s", strerror(-error));

    store->commit.limit = limit / EFS_BLOCK;
    randombytes_buf(store->commit.image, sizeof store->commit.image);
    randombytes_buf(store->commit.name_key, sizeof store->commit.name_key);
    error = space_init(store);
    for (uint64_t i = 0, block; !error && i < HEADER_COPIES; i++)
        error = space_take(store, &block);
    return error;
}

void store_init(struct store *store, const struct efs_host *host, bool read_only, uint64_t cache)
{
    store->host = *host;
    store->read_only = read_only;
    store->cache_limit = cache;
    TAILQ_INIT(&store->idle);
    TAILQ_INIT(&store->spare);
}

void store_free(struct store *store)
{
    space_free(store);
    cache_free(store);
    sodium_memzero(&store->sealer, sizeof store->sealer);
    sodium_memzero(&store->commit, sizeof store->commit);
}
