/*
 * libFuzzer target: any bytes as a signed program. Every signature is valid here and every digest
 * is zero, as if a faulty signer had approved the file, so that mutations reach placement.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "occlum_loader.h"

enum { LABEL_ID = 0x11223344, LARGEST_PLACED = 1 << 16 };

static int hash(void *context, const occlum_span *parts, size_t count, uint8_t digest[32])
{
    (void)context;
    for (size_t i = 0; i < count; i++) /* so that ASan sees the end of each part read */
        if (parts[i].size)
            (void)*(const volatile uint8_t *)(parts[i].data + parts[i].size - 1);
    memset(digest, 0, 32);
    return 0;
}

static int verify(void *context, const uint8_t signature[64], const uint8_t *message, size_t size,
                  const uint8_t public_key[32])
{
    (void)context, (void)signature, (void)message, (void)size;
    assert(public_key[0] == 0x77);
    return 0;
}

static void check_promises(const occlum_image *image)
{
    assert(image->approval.policy_version == 1 ||
           (image->approval.policy_version == 2 && image->approval.profile == OCCLUM_PROFILE_GS));
    assert((image->code_address | image->code_size | image->data_address | image->data_size |
            image->data_initialized) % OCCLUM_PAGE_SIZE == 0);
    assert(image->data_address >= image->code_address + image->code_size + OCCLUM_GUARD_SIZE);
    assert(image->data_address + image->data_size <= (uint64_t)1 << 31);
    assert(image->data_initialized <= image->data_size);
    assert(image->entry >= image->code_address);
    assert(image->entry + 8 <= image->code_address + image->code_used);
}

static void place_code(const occlum_image *image)
{
    static const uint8_t label[8] = {0x0f, 0x1f, 0x84, 0x1b, 0x44, 0x33, 0x22, 0x11};
    uint8_t *code = malloc(image->code_size);
    assert(code);
    size_t traps_from = 0;
    if (occlum_place_code(image, LABEL_ID, code, image->code_size) == OCCLUM_OK) {
        traps_from = image->code_used;
        assert(memcmp(code + (image->entry - image->code_address), label, 4) == 0);
    }
    const uint8_t *traps = code + traps_from;
    size_t count = image->code_size - traps_from;
    assert(count == 0 || (traps[0] == 0xcc && memcmp(traps, traps + 1, count - 1) == 0));
    if (image->approval.profile == OCCLUM_PROFILE_MPX) {
        const uint8_t *end = code + image->code_size;
        for (const uint8_t *at = code; (at = memmem(at, (size_t)(end - at), label, 4)); at++)
            assert(memcmp(at, label, 8) == 0);
    }
    free(code);
}

static size_t count_magics(const uint8_t *bytes, size_t size)
{
    size_t count = 0;
    const uint8_t *end = bytes + size;
    for (; (bytes = memmem(bytes, (size_t)(end - bytes), "\x0f\x1f\x84\x1b", 4)); bytes++)
        count++;
    return count;
}

/* The randomness and the place come from the file's last bytes, which are the signature's. */
static void draw(const occlum_image *image, const occlum_pieces *pieces, const uint8_t *seed)
{
    int32_t distance;
    memcpy(&distance, seed, sizeof distance);
    occlum_layout layout = {distance, pieces->copy_size + seed[4],
                            malloc(OCCLUM_LAYOUT_WORDS(pieces->count) * sizeof(uint32_t))};
    uint32_t *random = malloc(pieces->count * sizeof *random);
    uint8_t *copy = malloc(layout.size), *home = malloc(image->code_size);
    for (uint32_t i = 0; i < pieces->count; i++)
        random[i] = seed[5 + i % 32] * 0x01010101u;
    memset(home, 0xcc, image->code_size);
    if (occlum_place_pieces(pieces, &layout, random, copy, home) == OCCLUM_OK) {
        for (int64_t at = 0; at < (int64_t)image->code_used; at++) {
            const int64_t moved = occlum_moved_offset(pieces, &layout, at);
            assert(moved > distance && moved + 1 < distance + (int64_t)layout.size);
            assert(occlum_home_offset(pieces, &layout, moved) == at);
        }
        assert(!count_magics(copy, layout.size));
        assert(count_magics(home, image->code_size) == pieces->label_count);
    }
    free(layout.words), free(random), free(copy), free(home);
}

static void shuffle(const occlum_image *image, const uint8_t *seed)
{
    occlum_pieces pieces;
    if (occlum_read_pieces(&pieces, image, NULL, 0) != OCCLUM_ERR_NO_ROOM)
        return;
    void *storage = malloc(pieces.storage_size);
    if (occlum_read_pieces(&pieces, image, storage, pieces.storage_size) == OCCLUM_OK)
        draw(image, &pieces, seed);
    free(storage);
}

int LLVMFuzzerTestOneInput(const uint8_t *file, size_t size)
{
    static const char store[] =
        "occlum-trust 1\nkey 7777777777777777777777777777777777777777777777777777777777777777";
    static const occlum_crypto crypto = {hash, verify, NULL};
    static occlum_trust_entry entry;
    static occlum_trust trust;
    size_t line;
    if (!trust.count && occlum_trust_parse(&trust, &crypto, store, strlen(store), &entry, 1, &line))
        abort();

    occlum_image image;
    int released = occlum_check(&image, &crypto, &trust, file, size) == OCCLUM_OK;
    occlum_status status = occlum_check_policies(&image, &crypto, &trust, file, size, UINT32_MAX);
    assert(released == (status == OCCLUM_OK && image.approval.policy_version == 1));
    if (status != OCCLUM_OK) {
        assert(occlum_place_code(&image, LABEL_ID, NULL, SIZE_MAX) == OCCLUM_ERR_ARGUMENT);
        assert(occlum_place_data(&image, NULL, SIZE_MAX) == OCCLUM_ERR_ARGUMENT);
        return 0;
    }
    check_promises(&image);
    place_code(&image);
    shuffle(&image, file + size - 80);
    if (image.data_initialized <= LARGEST_PLACED) {
        uint8_t *data = malloc(image.data_initialized);
        assert(occlum_place_data(&image, data, image.data_initialized) == OCCLUM_OK);
        free(data);
    }
    return 0;
}
