/*
 * libFuzzer's target for all that is read before it is authenticated. The input is a byte of
 * choices, then what to XOR into the two headers of a real image.
 */
#include "efs/store/store.h"

#include <assert.h>
#include <sodium.h>

enum { CHECKED = 352, FUZZED = 400 };
enum { PASSPHRASE = 1, OTHER_KIND = 2, MEND_CHECKSUMS = 4, CUT = 8, SAME_TO_BOTH = 16 };

static const struct efs_key keys[] = {{"0123456789abcdef0123456789abcdef", 32, false, 0, 0},
                                      {"passphrase", 10, true, 1, 8}};
static uint8_t genuine[2][EFS_BLOCK], image[16][EFS_BLOCK];
static size_t image_size;
static int messages;
static struct store store;

/* In place of Argon2id, which is too slow to fuzz: what matters is what it is asked for. */
int __wrap_crypto_pwhash(uint8_t *out, unsigned long long size, const char *words,
                         unsigned long long length, const uint8_t *salt, unsigned long long passes,
                         size_t memory, int algorithm)
{
    assert(passes >= 1 && passes <= 16 && memory >= 8 << 10 && memory <= 1 << 30 && algorithm == 2);
    return crypto_generichash(out, size, (const uint8_t *)words, length, salt, 16);
}

static long host_read(void *context, void *bytes, size_t size, uint64_t offset)
{
    size = offset < image_size ? MIN(size, image_size - offset) : 0;
    memcpy(bytes, (uint8_t *)context + offset, size);
    return size;
}

static int host_write(void *context, const void *bytes, size_t size, uint64_t offset)
{
    memcpy((uint8_t *)context + offset, bytes, size);
    return 0;
}

static int host_sync(void *context)
{
    return !context;
}

static int64_t host_size(void *context)
{
    return context ? image_size : 0;
}

static int host_reserve(void *context, uint64_t offset, uint64_t size)
{
    return context && offset + size <= sizeof image ? 0 : -ENOSPC;
}

static void host_say(void *context, const char *message)
{
    messages += context && *message;
}

static void start(bool read_only)
{
    struct efs_host host = {.context = image, host_read, host_write, host_sync, host_size,
                            host_reserve, .say = host_say};
    memset(&store, 0, offsetof(struct store, out));
    store_init(&store, &host, read_only, EFS_MIN_CACHE);
    messages = 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    for (int kind = 0; kind < 2 && !genuine[1][0]; kind++) {
        memset(&store, 0, sizeof store);
        start(false);
        assert(!store_create(&store, &keys[kind], EFS_MIN_LIMIT) && !commit_all(&store, true));
        memcpy(genuine[kind], image[0], EFS_BLOCK);
        store_free(&store);
    }
    uint8_t bytes[1 + 2 * FUZZED] = {0};
    memcpy(bytes, input, MIN(size, sizeof bytes));
    int choices = bytes[0], kind = choices & PASSPHRASE;
    image_size = choices & CUT ? size * 11 % sizeof image : sizeof image;

    bool one_is_genuine = false;
    for (size_t copy = 0; copy < 2; copy++) {
        const uint8_t *mask = bytes + 1 + (choices & SAME_TO_BOTH ? 0 : copy * FUZZED);
        memcpy(image[copy], genuine[kind], EFS_BLOCK);
        for (int i = 0; i < FUZZED; i++)
            image[copy][i] ^= mask[i];
        if (choices & MEND_CHECKSUMS)
            crypto_generichash(image[copy] + CHECKED, 32, image[copy], CHECKED, NULL, 0);
        uint8_t seen[EFS_BLOCK] = {0};
        host_read(image, seen, EFS_BLOCK, copy * EFS_BLOCK);
        one_is_genuine |= !memcmp(seen, genuine[kind], EFS_BLOCK);
    }

    start(true);
    store.committed = NULL;
    int error = store_open(&store, &keys[choices & OTHER_KIND ? !kind : kind], false);
    assert(!error == (one_is_genuine && !(choices & OTHER_KIND)));
    assert(!error || messages == 1);
    store_free(&store);
    return 0;
}
