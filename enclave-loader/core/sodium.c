/* The adapter from libsodium to occlum_crypto: the one file here that needs a C library. */
#include <sodium.h>

#include "occlum_loader.h"

static int hash(void *context, const occlum_span *parts, size_t count, uint8_t digest[32])
{
    (void)context;
    crypto_generichash_blake2b_state state;
    int failed = crypto_generichash_blake2b_init(&state, NULL, 0, 32);
    for (size_t i = 0; i < count && !failed; i++)
        failed = crypto_generichash_blake2b_update(&state, parts[i].data, parts[i].size);
    return failed ? failed : crypto_generichash_blake2b_final(&state, digest, 32);
}

static int verify(void *context, const uint8_t signature[64], const uint8_t *message, size_t size,
                  const uint8_t public_key[32])
{
    (void)context;
    return crypto_sign_ed25519_verify_detached(signature, message, size, public_key);
}

occlum_status occlum_sodium_crypto(occlum_crypto *crypto)
{
    *crypto = (occlum_crypto){.hash = hash, .verify = verify};
    return sodium_init() < 0 ? OCCLUM_ERR_CRYPTO : OCCLUM_OK;
}
