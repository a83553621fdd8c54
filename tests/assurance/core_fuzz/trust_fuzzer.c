/* libFuzzer target: any text as a trust store. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "occlum_loader.h"

static int hash(void *context, const occlum_span *parts, size_t count, uint8_t digest[32])
{
    (void)context;
    assert(count == 1 && parts[0].size == 32);
    memcpy(digest, parts[0].data, 32);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *text, size_t size)
{
    size_t capacity = OCCLUM_TRUST_CAPACITY(size), line;
    occlum_trust_entry *entries = malloc(capacity * sizeof *entries);
    assert(entries);
    occlum_crypto crypto = {hash, NULL, NULL};
    occlum_trust trust;

    occlum_status status =
        occlum_trust_parse(&trust, &crypto, text, size, entries, capacity, &line);
    assert(status != OCCLUM_ERR_NO_ROOM && line <= size);
    assert(status == OCCLUM_OK || trust.count == 0);
    if (trust.count) {
        occlum_approval approval = {0};
        memcpy(approval.key_id, entries[0].key_id, 32);
        assert(*occlum_status_message(occlum_trust_allows(&trust, &approval)));

        /* Exactly one entry too few, so that ASan sees a write past the end. */
        capacity = trust.count - 1;
        occlum_trust_entry *fewer = entries + OCCLUM_TRUST_CAPACITY(size) - capacity;
        status = occlum_trust_parse(&trust, &crypto, text, size, fewer, capacity, &line);
        assert(status == OCCLUM_ERR_NO_ROOM);
    }
    free(entries);
    return 0;
}
