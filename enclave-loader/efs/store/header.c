#include "efs/store/header.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>

#define MAGIC "OcclumFS"

/* The host chooses what a header asks for, so what it can make an opening cost is bounded. */
enum { MAX_PASSES = 16, MIN_KIBIBYTES = 8, MAX_KIBIBYTES = 1 << 20 };
enum { DEFAULT_PASSES = 3, DEFAULT_KIBIBYTES = 256 << 10 };

/* The rest of its block is zeros. The checksum only tells damage from a wrong key. */
struct header {
    struct preamble preamble;
    uint8_t nonce[crypto_aead_xchacha20poly1305_ietf_NPUBBYTES];
    uint8_t sealed[sizeof(struct commit) + crypto_aead_xchacha20poly1305_ietf_ABYTES];
    uint8_t checksum[32];
};
_Static_assert(sizeof(struct header) == 384, "it has no padding, and lies in one sector");

static bool is_in_bounds(const struct preamble *preamble)
{
    if (preamble->source == FROM_KEY)
        return preamble->passes == 0 && preamble->kibibytes == 0;
    return preamble->source == FROM_PASSPHRASE && preamble->passes >= 1 &&
           preamble->passes <= MAX_PASSES && preamble->kibibytes >= MIN_KIBIBYTES &&
           preamble->kibibytes <= MAX_KIBIBYTES;
}

static int stretch(struct sealer *sealer, const struct preamble *preamble,
                   const struct efs_key *key)
{
    uint8_t secret[EFS_KEY_SIZE];
    if (!key->is_passphrase)
        memcpy(secret, key->bytes, sizeof secret);
    else if (crypto_pwhash(secret, sizeof secret, key->bytes, key->size, preamble->salt,
                           preamble->passes, (size_t)preamble->kibibytes << 10,
                           crypto_pwhash_ALG_ARGON2ID13))
        return -ENOMEM;
    sealer->preamble = *preamble;
    crypto_generichash(sealer->key, sizeof sealer->key, (const uint8_t *)preamble, sizeof *preamble,
                       secret, sizeof secret);
    sodium_memzero(secret, sizeof secret);
    return 0;
}

static bool is_usable(const struct efs_key *key)
{
    return key && (key->is_passphrase ? key->size > 0 : key->size == EFS_KEY_SIZE);
}

int sealer_new(struct sealer *sealer, const struct efs_key *key)
{
    struct preamble preamble = {.version = FORMAT_VERSION, .source = FROM_KEY};
    memcpy(preamble.magic, MAGIC, sizeof preamble.magic);
    randombytes_buf(preamble.salt, sizeof preamble.salt);
    if (key->is_passphrase) {
        preamble.source = FROM_PASSPHRASE;
        preamble.passes = key->passes ? key->passes : DEFAULT_PASSES;
        preamble.kibibytes = key->kibibytes ? key->kibibytes : DEFAULT_KIBIBYTES;
    }
    return is_usable(key) && is_in_bounds(&preamble) ? stretch(sealer, &preamble, key) : -EINVAL;
}

static void sum(uint8_t checksum[32], const struct header *header)
{
    crypto_generichash(checksum, 32, (const uint8_t *)header, offsetof(struct header, checksum),
                       NULL, 0);
}

void header_seal(uint8_t block[EFS_BLOCK], const struct sealer *sealer, const struct commit *commit)
{
    struct header header = {.preamble = sealer->preamble};
    randombytes_buf(header.nonce, sizeof header.nonce);
    crypto_aead_xchacha20poly1305_ietf_encrypt(
        header.sealed, NULL, (const uint8_t *)commit, sizeof *commit,
        (const uint8_t *)&header.preamble, sizeof header.preamble, NULL, header.nonce, sealer->key);
    sum(header.checksum, &header);
    memset(block, 0, EFS_BLOCK);
    memcpy(block, &header, sizeof header);
}

enum verdict header_open(const uint8_t block[EFS_BLOCK], const struct efs_key *key,
                         struct sealer *sealer, struct commit *commit)
{
    struct header header;
    memcpy(&header, block, sizeof header);
    const struct preamble *preamble = &header.preamble;
    if (memcmp(preamble->magic, MAGIC, sizeof preamble->magic))
        return HEADER_FOREIGN;
    if (preamble->version > FORMAT_VERSION)
        return HEADER_NEWER;

    uint8_t checksum[sizeof header.checksum];
    sum(checksum, &header);
    if (preamble->version != FORMAT_VERSION || memcmp(checksum, header.checksum, sizeof checksum) ||
        !sodium_is_zero(block + sizeof header, EFS_BLOCK - sizeof header) ||
        !is_in_bounds(preamble))
        return HEADER_DAMAGED;

    if (memcmp(&sealer->preamble, preamble, sizeof *preamble)) {
        if (!is_usable(key))
            return HEADER_WRONG_KEY;
        if (key->is_passphrase != (preamble->source == FROM_PASSPHRASE))
            return key->is_passphrase ? HEADER_WANTS_KEY : HEADER_WANTS_PASSPHRASE;
        if (stretch(sealer, preamble, key))
            return HEADER_NO_MEMORY;
    }
    if (crypto_aead_xchacha20poly1305_ietf_decrypt(
            (uint8_t *)commit, NULL, NULL, header.sealed, sizeof header.sealed,
            (const uint8_t *)preamble, sizeof *preamble, header.nonce, sealer->key))
        return HEADER_WRONG_KEY;
    return HEADER_GOOD;
}
