/* The signature check. signing/_check.py takes the same steps in the same order. */
#include "internal.h"

/* Offsets in the signature block of docs/formats.md. */
enum {
    AT_FORMAT = 16,
    AT_POLICY = 20,
    AT_PROFILE = 24,
    AT_REVISION = 28,
    AT_KEY_ID = 32,
    AT_DIGEST = 64,
    STATEMENT_SIZE = 96,
    AT_BLOCK_SIZE = 160,
    AT_BLOCK_FORMAT = 164,
    BLOCK_SIZE = 176,
    FORMAT_VERSION = 1
};

static bool read_block(occlum_approval *approval, const uint8_t *block)
{
    if (!same_bytes(block, "occlum-approval", 16) || load32(block + AT_FORMAT) != FORMAT_VERSION ||
        load32(block + AT_BLOCK_SIZE) != BLOCK_SIZE ||
        load32(block + AT_BLOCK_FORMAT) != FORMAT_VERSION)
        return false;
    approval->policy_version = load32(block + AT_POLICY);
    approval->profile = load32(block + AT_PROFILE);
    approval->verifier_revision = load32(block + AT_REVISION);
    copy_bytes(approval->key_id, block + AT_KEY_ID, 32);
    copy_bytes(approval->digest, block + AT_DIGEST, 32);
    return true;
}

/* Hashes the same copies and pointers that placement will use. */
static occlum_status check_digest(const occlum_image *image, const occlum_crypto *crypto)
{
    uint8_t start[32], digest[32];
    copy_bytes(start, "occlum-image-v1", 16);
    store64(start + 16, image->entry);
    store64(start + 24, image->header_count);

    occlum_span parts[2 + OCCLUM_MAX_HEADERS];
    size_t count = 0;
    parts[count++] = (occlum_span){start, sizeof start};
    parts[count++] = (occlum_span){(const uint8_t *)image->headers,
                                   image->header_count * sizeof(occlum_program_header)};
    for (size_t i = 0; i < image->header_count; i++)
        if (image->contents[i])
            parts[count++] = (occlum_span){image->contents[i], image->headers[i].filesz};

    if (crypto->hash(crypto->context, parts, count, digest) != 0)
        return OCCLUM_ERR_CRYPTO;
    return same_bytes(digest, image->approval.digest, 32) ? OCCLUM_OK : OCCLUM_ERR_MODIFIED;
}

/* The member of a set of policies that an approval needs, or 0 if there is no such policy. */
static uint32_t needed_policy(const occlum_approval *approval)
{
    bool gs = approval->profile == OCCLUM_PROFILE_GS;
    if (approval->policy_version == 1 && (gs || approval->profile == OCCLUM_PROFILE_MPX))
        return OCCLUM_POLICY_1;
    return approval->policy_version == 2 && gs ? OCCLUM_POLICY_2 : 0;
}

static occlum_status check(occlum_image *image, const occlum_crypto *crypto,
                           const occlum_trust *trust, const uint8_t *file, size_t size,
                           uint32_t policies)
{
    /* 1. There is a signature that this release can read. */
    if (size > OCCLUM_MAX_FILE_SIZE)
        return OCCLUM_ERR_TOO_LARGE;
    if (size < 4 || !same_bytes(file, "\177ELF", 4))
        return OCCLUM_ERR_NOT_ELF;
    if (size < BLOCK_SIZE || !same_bytes(file + size - 8, "OCCLUMSG", 8))
        return OCCLUM_ERR_UNSIGNED;
    const uint8_t *block = file + size - BLOCK_SIZE, *signature = block + STATEMENT_SIZE;
    const occlum_approval *approval = &image->approval;
    if (!read_block(&image->approval, block))
        return OCCLUM_ERR_SIGNATURE_FORMAT;

    /* 2. The store accepts what it states. */
    occlum_status status = occlum_trust_allows(trust, approval);
    if (status != OCCLUM_OK)
        return status;

    /* 3. That key made it. Libraries differ on an R of small order, so none is asked. */
    const uint8_t *key = occlum__find_key(trust, approval->key_id);
    if (occlum__small_order(signature) ||
        crypto->verify(crypto->context, signature, block, STATEMENT_SIZE, key) != 0)
        return OCCLUM_ERR_BAD_SIGNATURE;

    /* 4. It approves under a policy that this host upholds. */
    if (!(needed_policy(approval) & policies))
        return OCCLUM_ERR_POLICY;

    /* 5. The bytes before it are the image that it names. */
    if (!occlum__read_layout(image, file, size - BLOCK_SIZE))
        return OCCLUM_ERR_LAYOUT;
    status = check_digest(image, crypto);
    if (status != OCCLUM_OK)
        return status;

    /* 6. The signer stamped the policy that the verifier followed, which is the note's. */
    uint32_t flags;
    if (!occlum__notes_agree(image, &flags) ||
        ((flags & NOTE_VAULT) && !(policies & OCCLUM_POLICY_VAULT)) ||
        ((flags & NOTE_PIECES) && !(policies & OCCLUM_POLICY_PIECES)))
        return OCCLUM_ERR_POLICY;
    return OCCLUM_OK;
}

int occlum_needs_vault(const occlum_image *image)
{
    uint32_t flags; /* a needless vault does no harm */
    return !occlum__notes_agree(image, &flags) || (flags & NOTE_VAULT);
}

int occlum_has_pieces(const occlum_image *image)
{
    uint32_t flags;
    return occlum__notes_agree(image, &flags) && (flags & NOTE_PIECES);
}

occlum_status occlum_check_policies(occlum_image *image, const occlum_crypto *crypto,
                                    const occlum_trust *trust, const void *file, size_t size,
                                    uint32_t policies)
{
    fill_bytes(image, 0, sizeof *image);
    occlum_status status = check(image, crypto, trust, file, size, policies);
    if (status != OCCLUM_OK) {
        size_t kept = offsetof(occlum_image, entry);
        fill_bytes((uint8_t *)image + kept, 0, sizeof *image - kept);
    }
    return status;
}

occlum_status occlum_check(occlum_image *image, const occlum_crypto *crypto,
                           const occlum_trust *trust, const void *file, size_t size)
{
    return occlum_check_policies(image, crypto, trust, file, size, OCCLUM_POLICY_1);
}
