/* Pages to and from the host: the only code that seals and opens them. */
#include "efs/store/store.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdarg.h>
#include <stdio.h>

int say(struct store *store, int error, const char *format, ...)
{
    char message[PATH_MAX + 512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    store->host.say(store->host.context, message);
    return error;
}

int stop(struct store *store, const char *why)
{
    if (!store->stopped)
        say(store, 0, "%s, so the image is out of use: it keeps all that was synced", why);
    store->stopped = true;
    return -EIO;
}

/* A key seals one page, once. So any nonce would do, and this one ties the page to its place. */
struct nonce {
    uint8_t bytes[crypto_aead_aes256gcm_NPUBBYTES];
};

static struct nonce nonce_of(uint64_t block)
{
    struct nonce nonce = {0};
    memcpy(nonce.bytes, &block, sizeof block);
    return nonce;
}

static int damaged(struct store *store, uint64_t block, const char *how)
{
    store->in.count = 0;
    if (block != store->last_damaged)
        say(store, 0, "block %" PRIu64 " of the image %s", block, how);
    store->last_damaged = block;
    return -EIO;
}

static int fetch(struct store *store, uint64_t block, unsigned run, const uint8_t **sealed)
{
    for (unsigned i = store->out.count; i-- > 0;) {
        if (store->out.blocks[i] == block) {
            *sealed = store->out.bytes[i];
            return 0;
        }
    }
    if (block - store->in.first >= store->in.count) {
        size_t size = MIN(run, BATCH) * EFS_BLOCK;
        long got = store->host.read(store->host.context, store->in.bytes, size, block * EFS_BLOCK);
        if (got < 0 && run > 1)
            return fetch(store, block, 1, sealed); /* the fault may lie in another block */
        if (got < EFS_BLOCK)
            return damaged(store, block, got < 0 ? "cannot be read" : "has been cut off");
        store->in.first = block;
        store->in.count = MIN((size_t)got, size) / EFS_BLOCK;
    }
    *sealed = store->in.bytes[block - store->in.first];
    return 0;
}

int disk_read(struct store *store, const struct pointer *pointer, unsigned run, void *page)
{
    const uint8_t *sealed = NULL;
    int error = fetch(store, pointer->block, run, &sealed);
    if (error)
        return error;
    struct nonce nonce = nonce_of(pointer->block);
    if (crypto_aead_aes256gcm_decrypt_detached(page, NULL, sealed, EFS_BLOCK, pointer->tag, NULL, 0,
                                               nonce.bytes, pointer->key))
        return damaged(store, pointer->block, "is damaged: it was changed, moved or replayed");
    return 0;
}

int disk_write(struct store *store, struct pointer *pointer, const void *page)
{
    int error = store->out.count == BATCH ? disk_drain(store) : 0;
    if (error)
        return error;
    if (store->out.count == 0)
        randombytes_buf(store->out.keys, sizeof store->out.keys);

    unsigned i = store->out.count++;
    store->out.blocks[i] = pointer->block;
    memcpy(pointer->key, store->out.keys[i], sizeof pointer->key);
    struct nonce nonce = nonce_of(pointer->block);
    crypto_aead_aes256gcm_encrypt_detached(store->out.bytes[i], pointer->tag, NULL, page, EFS_BLOCK,
                                           NULL, 0, NULL, nonce.bytes, pointer->key);
    return 0;
}

int disk_drain(struct store *store)
{
    const uint64_t *blocks = store->out.blocks;
    store->in.count = 0;
    for (unsigned i = 0, run; i < store->out.count; i += run) {
        for (run = 1; i + run < store->out.count && blocks[i + run] == blocks[i] + run; run++)
            continue;
        int error = store->host.write(store->host.context, store->out.bytes[i], run * EFS_BLOCK,
                                      blocks[i] * EFS_BLOCK);
        if (error == -ENOSPC || error == -EDQUOT)
            return -ENOSPC;
        if (error)
            return say(store, -EIO, "the image cannot be written: %s", strerror(-error));
    }
    store->out.count = 0;
    return 0;
}
