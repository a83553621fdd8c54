/*
 * The anchor names the last commit, and is kept where the host cannot roll it back. It is stored
 * after the commit is durable, so a crash can only leave it behind. And it is stored before the
 * next begins, so an image that is ahead of it has grown from the very commit that it names.
 */
#include "efs/store/store.h"

#include <inttypes.h>
#include <sodium.h>

struct anchor {
    uint8_t image[16];
    uint64_t generation;
    uint8_t stamp[16];
};
_Static_assert(sizeof(struct anchor) == EFS_ANCHOR_SIZE, "it has no padding");

static int compare(struct store *store, const struct anchor *anchor)
{
    struct commit *commit = &store->commit;
    if (!memcmp(anchor->stamp, commit->stamp, sizeof anchor->stamp)) {
        memcpy(commit->image, anchor->image, sizeof commit->image); /* see anchor_attach */
        return 0;
    }
    if (memcmp(anchor->image, commit->image, sizeof anchor->image))
        return say(store, -ESTALE, "the anchor belongs to another image");
    store->anchor_behind = true;
    if (commit->anchored && commit->generation > anchor->generation)
        return 0;
    return say(store, -ESTALE,
               "the image was rolled back: its commit %" PRIu64
               " is not the anchor's commit %" PRIu64 " or a later one",
               commit->generation, anchor->generation);
}

int anchor_check(struct store *store)
{
    if (!store->host.load_anchor) {
        if (store->commit.anchored && !store->read_only)
            return say(store, -ESTALE, "the image has an anchor, and is not written without it");
        return 0;
    }
    struct anchor anchor;
    int error = store->host.load_anchor(store->host.context, (uint8_t *)&anchor);
    if (error == -ENOENT && (store->commit.anchored || store->read_only))
        return say(store, -ESTALE, "the anchor is missing, so a rollback cannot be ruled out");
    if (error && error != -ENOENT)
        return say(store, error, "the anchor cannot be read: %s", strerror(-error));
    store->anchor_behind = error != 0;
    return error ? 0 : compare(store, &anchor);
}

int anchor_advance(struct store *store)
{
    if (!store->anchor_behind || !store->host.store_anchor)
        return 0;
    struct anchor anchor = {.generation = store->commit.generation};
    memcpy(anchor.image, store->commit.image, sizeof anchor.image);
    memcpy(anchor.stamp, store->commit.stamp, sizeof anchor.stamp);
    int error = store->host.store_anchor(store->host.context, (const uint8_t *)&anchor);
    if (error)
        return say(store, -EIO, "the anchor cannot be stored: %s", strerror(-error));
    store->anchor_behind = false;
    return 0;
}

/*
 * A new anchor gives the image a new ID, or other copies of it that are further on would pass. The
 * anchor gets it first, and after a crash the image takes it from there.
 */
int anchor_attach(struct store *store, bool reset)
{
    bool anchored = store->host.store_anchor;
    if (!reset && store->commit.anchored == anchored)
        return anchor_advance(store);
    randombytes_buf(store->commit.image, sizeof store->commit.image);
    store->commit.anchored = anchored;
    store->anchor_behind = true;
    int error = anchor_advance(store);
    return error ? error : commit_all(store, false);
}
