/*
 * The pre-load hook: admit only signed programs, and put them in memory as they were verified.
 *
 * The core uses no libc, allocation, system call or global state. Every function is reentrant,
 * and threads may share a const occlum_trust or occlum_image. The host supplies all storage and
 * the two cryptographic functions.
 *
 *     occlum_sodium_crypto(&crypto);                                      once
 *     occlum_trust_parse(&trust, &crypto, text, size, entries, n, &line); once per trust store
 *     occlum_check(&image, &crypto, &trust, file, file_size);             once per file
 *     occlum_place_code(&image, id, bias + image.code_address, image.code_size);   per domain
 *     occlum_place_data(&image, bias + image.data_address, image.data_size);       per domain
 *
 * docs/hook.md lists what is left to the host. docs/formats.md defines the stored formats.
 */
#ifndef OCCLUM_LOADER_H
#define OCCLUM_LOADER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OCCLUM_POLICY_VERSION 1u /* the one that occlum_check admits */
#define OCCLUM_PAGE_SIZE 4096u
#define OCCLUM_GUARD_SIZE 4096u
#define OCCLUM_LABEL_MAGIC 0x1b841f0fu /* a label is this word, then a 32-bit ID */
#define OCCLUM_MAX_HEADERS 64u
#define OCCLUM_MAX_FILE_SIZE ((1u << 30) + 176u) /* 1 GiB and a signature */
#define OCCLUM_MAX_TRUST_SIZE (16u << 20)

enum { OCCLUM_PROFILE_MPX = 1, OCCLUM_PROFILE_GS = 2 };

/* Members of a set of policies, for occlum_check_policies. Policy 2 exists only in gs. */
enum { OCCLUM_POLICY_1 = 1 << 0, OCCLUM_POLICY_2 = 1 << 1 };

/* Beside OCCLUM_POLICY_2: the host gives a vault to each program whose note asks for one. */
enum { OCCLUM_POLICY_VAULT = 1 << 16 };

/* Likewise: the host shuffles each program whose note says that it has a table of pieces. */
enum { OCCLUM_POLICY_PIECES = 1 << 17 };

/* Values keep their meaning, and more may be added: treat all but OCCLUM_OK as a refusal. */
typedef enum occlum_status {
    OCCLUM_OK = 0,

    /* The host's fault. */
    OCCLUM_ERR_ARGUMENT = 1, /* an unchecked image, or an unusable label ID or gate body */
    OCCLUM_ERR_NO_ROOM = 2,  /* the storage given is too small */
    OCCLUM_ERR_CRYPTO = 3,   /* the host's hash function failed */
    OCCLUM_ERR_DRAW_AGAIN = 4, /* nobody's: this place and this randomness give no usable layout */

    /* The trust store cannot be used. */
    OCCLUM_ERR_TRUST_TOO_LARGE = 10,
    OCCLUM_ERR_TRUST_EMPTY = 11,
    OCCLUM_ERR_TRUST_ENCODING = 12,
    OCCLUM_ERR_TRUST_HEADER = 13,
    OCCLUM_ERR_TRUST_VERSION = 14,
    OCCLUM_ERR_TRUST_KEYWORD = 15,
    OCCLUM_ERR_TRUST_HEX = 16,
    OCCLUM_ERR_TRUST_NUMBER = 17,
    OCCLUM_ERR_TRUST_PEM = 18,
    OCCLUM_ERR_TRUST_PRIVATE_KEY = 19,
    OCCLUM_ERR_TRUST_RSA_KEY = 20,
    OCCLUM_ERR_TRUST_OTHER_KEY = 21,
    OCCLUM_ERR_TRUST_WEAK_KEY = 22,
    OCCLUM_ERR_TRUST_CHARACTER = 23,

    /* The file is refused. */
    OCCLUM_ERR_TOO_LARGE = 30,
    OCCLUM_ERR_NOT_ELF = 31,
    OCCLUM_ERR_UNSIGNED = 32,
    OCCLUM_ERR_SIGNATURE_FORMAT = 33,
    OCCLUM_ERR_UNKNOWN_KEY = 34,
    OCCLUM_ERR_REVOKED_KEY = 35,
    OCCLUM_ERR_REVOKED_BINARY = 36,
    OCCLUM_ERR_OLD_REVISION = 37,
    OCCLUM_ERR_BAD_SIGNATURE = 38,
    OCCLUM_ERR_POLICY = 39,
    OCCLUM_ERR_LAYOUT = 40,
    OCCLUM_ERR_MODIFIED = 41,
    OCCLUM_ERR_OLD_POLICY = 42
} occlum_status;

/* A constant line of English, to follow "FILE: " or "FILE:LINE: ". Never NULL. */
const char *occlum_status_message(occlum_status status);

/* ---- Cryptography, from the host ------------------------------------------------------------ */

typedef struct occlum_span {
    const uint8_t *data;
    size_t size;
} occlum_span;

/* Both functions return 0 for success, and must be reentrant if threads share them. */
typedef struct occlum_crypto {
    /* Unkeyed BLAKE2b, with a 32-byte digest, of the parts joined end to end. */
    int (*hash)(void *context, const occlum_span *parts, size_t count, uint8_t digest[32]);
    /* Ed25519 verification as in RFC 8032, with no pre-hash and no context string. */
    int (*verify)(void *context, const uint8_t signature[64], const uint8_t *message, size_t size,
                  const uint8_t public_key[32]);
    void *context;
} occlum_crypto;

/* Initialises libsodium and fills in *crypto. Not part of the core: it needs -lsodium. */
occlum_status occlum_sodium_crypto(occlum_crypto *crypto);

/* ---- Trust stores --------------------------------------------------------------------------- */

/* The fields of these two types are private. */
typedef struct occlum_trust_entry {
    uint32_t kind;
    uint8_t value[32];
    uint8_t key_id[32];
} occlum_trust_entry;

typedef struct occlum_trust {
    const occlum_trust_entry *entries;
    size_t count;
    uint32_t min_revision;
} occlum_trust;

/* A number of entries that is enough for any text of `size` bytes. */
#define OCCLUM_TRUST_CAPACITY(size) ((size) / 64u + 1u)

/*
 * Parses a trust store, or a PEM public key. `entries` must outlive *trust; `text` need not.
 * On failure *trust trusts nothing, and *line is the number of the faulty line, counted from 1,
 * or 0 if the fault lies in no one line.
 */
occlum_status occlum_trust_parse(occlum_trust *trust, const occlum_crypto *crypto,
                                 const void *text, size_t size, occlum_trust_entry *entries,
                                 size_t capacity, size_t *line);

/* What a signature states. */
typedef struct occlum_approval {
    uint32_t policy_version;
    uint32_t profile; /* OCCLUM_PROFILE_MPX or OCCLUM_PROFILE_GS */
    uint32_t verifier_revision;
    uint8_t key_id[32];
    uint8_t digest[32]; /* of the image: equal digests mean equal programs */
} occlum_approval;

/*
 * Says whether a store accepts the approval of an image that passed occlum_check. It does no
 * cryptography, so a host that caches images can ask at every start, with the current store.
 */
occlum_status occlum_trust_allows(const occlum_trust *trust, const occlum_approval *approval);

/* ---- Checking a file ------------------------------------------------------------------------ */

/* The same layout as Elf64_Phdr. */
typedef struct occlum_program_header {
    uint32_t type, flags;
    uint64_t offset, vaddr, paddr, filesz, memsz, align;
} occlum_program_header;

/*
 * A checked program, for the host to read and never to write. Addresses are the file's own: add
 * the page-aligned bias that you choose. All lie below 2 GiB, and all but `entry` and `code_used`
 * are multiples of the page size. data_address >= code_address + code_size + OCCLUM_GUARD_SIZE.
 * The struct holds no pointer to itself, so it may be copied.
 */
typedef struct occlum_image {
    occlum_approval approval;
    uint64_t entry; /* a label in the code */
    uint64_t code_address;
    uint64_t code_size;
    uint64_t code_used; /* the length of the code before its padding */
    uint64_t data_address;
    uint64_t data_size; /* to the end of the last data segment, gaps included; may be 0 */
    uint64_t data_initialized; /* the data past this many bytes is all zero */

    /* Copy these into the region for AT_PHDR. Every `offset` is 0, as it was signed. */
    uint64_t header_count;
    occlum_program_header headers[OCCLUM_MAX_HEADERS];

    /* Private: where each header's bytes lie in the file. */
    const uint8_t *contents[OCCLUM_MAX_HEADERS];
} occlum_image;

/*
 * Checks the signature at the end of `file` against the store, then the layout, then the digest,
 * then that the file's note names the policy that was signed. It admits policy 1 only.
 *
 * `file` must be the host's PRIVATE COPY, which nobody can change from before this call until the
 * last occlum_place_code or occlum_place_data. A mapping of the file will not do, even with
 * MAP_PRIVATE, nor will memory outside the enclave.
 *
 * On failure the image cannot be placed. image->approval then holds what the signature claims, if
 * it could be read, and zeros otherwise: use that for messages only.
 */
occlum_status occlum_check(occlum_image *image, const occlum_crypto *crypto,
                           const occlum_trust *trust, const void *file, size_t size);

/*
 * The same, for a host that upholds the set `policies`. image->approval.policy_version says which
 * one the program needs. A member that this release does not know admits nothing.
 *
 * A policy 2 program uses `ret`, and ESCAPES from a host that gives it no control area. Ask for
 * OCCLUM_POLICY_2 only if you meet the duties that docs/hook.md lists for it.
 */
occlum_status occlum_check_policies(occlum_image *image, const occlum_crypto *crypto,
                                    const occlum_trust *trust, const void *file, size_t size,
                                    uint32_t policies);

/*
 * Nonzero if a checked program asks for a vault. Its file must still be there. Such a program
 * ESCAPES from a host that gives it none, and so passes only with OCCLUM_POLICY_VAULT.
 */
int occlum_needs_vault(const occlum_image *image);

/* The same for a table of pieces, with which a program passes only with OCCLUM_POLICY_PIECES. */
int occlum_has_pieces(const occlum_image *image);

/* ---- Placing it ----------------------------------------------------------------------------- */

/*
 * Nonzero if `id` forms no magic with any neighbouring bytes, as about 98% of values do. In mpx
 * the host must also see that no other domain has the ID, and that none of its own executable
 * bytes hold that label. bnd1 is then exactly ((uint64_t)id << 32 | OCCLUM_LABEL_MAGIC).
 */
int occlum_label_id_usable(uint32_t id);

/*
 * Writes image->code_size bytes: the code, then int3 to the end of its last page. In mpx every
 * label gets `label_id`. In gs that is ignored, so that domains can share one copy. A host that
 * runs both profiles at once must then clear the IDs in gs code, which its author chose.
 *
 * `destination` need not be the final address. Let nothing execute it until this has succeeded.
 */
occlum_status occlum_place_code(const occlum_image *image, uint32_t label_id, void *destination,
                                size_t capacity);

/*
 * Copies the data segments to `destination`, which stands for image->data_address. It must
 * ALREADY BE ZERO, as fresh pages are: only the segments' file bytes are written, so that a large
 * .bss costs nothing. `capacity` must be at least image->data_initialized.
 */
occlum_status occlum_place_data(const occlum_image *image, void *destination, size_t capacity);

/*
 * Writes the OCCLUM_PAGE_SIZE bytes of a gate: a label with `label_id`, the host's code `body`,
 * then int3. Fails, leaving only int3, if the page would hold the magic twice, as it can when the
 * body embeds an address. `body` must not lie in the page.
 */
occlum_status occlum_place_gate(uint32_t label_id, const void *body, size_t size, void *page);

/* ---- Shuffling it --------------------------------------------------------------------------- */

/*
 * In a layout, a program's pieces run in a COPY, in random order. The code's own range, its HOME,
 * holds only the labels, each with a jump into the copy. Offsets count from the home's start.
 */
#define OCCLUM_PIECE_ALIGNMENT 16u /* a piece keeps its offset, modulo this */

/* A table and its code, ready for any number of layouts. It does not need the file. */
typedef struct occlum_pieces {
    uint64_t storage_size; /* what occlum_read_pieces needs */
    uint64_t copy_size;    /* the least size of a copy */
    uint32_t count;        /* of pieces */

    /* Private. */
    uint32_t label_count, code_used;
    uint32_t *starts, *first_fields, *labels, *label_pieces;
    struct occlum_piece_field *fields;
    uint8_t *code;
} occlum_pieces;

/*
 * For a checked image that has pieces, while its file is still there. `storage` is 4-aligned, and
 * must outlive *pieces. If it is too small, as none is, this gives OCCLUM_ERR_NO_ROOM and sets
 * pieces->storage_size. A malformed table gives OCCLUM_ERR_LAYOUT.
 */
occlum_status occlum_read_pieces(occlum_pieces *pieces, const occlum_image *image, void *storage,
                                 size_t capacity);

#define OCCLUM_LAYOUT_WORDS(count) (3 * (size_t)(count) + 1)

/* The host sets all three. */
typedef struct occlum_layout {
    int64_t distance; /* the offset at which the copy will run, clear of the home */
    uint64_t size;    /* of the copy: up to 1 GiB. The pieces start at a random place in it. */
    uint32_t *words;  /* room for OCCLUM_LAYOUT_WORDS(pieces->count), whose contents are private */
} occlum_layout;

/*
 * Draws a layout from pieces->count words of `random`, and writes all layout->size bytes of `copy`.
 * `home` has the image's code_size, and must ALREADY BE INT3, or be what an earlier call left there
 * for the same pieces: only the labels and their jumps are written.
 *
 * It gives OCCLUM_ERR_DRAW_AGAIN if a field would overflow or a stray magic would form. Let no
 * domain read or run either buffer until it has succeeded.
 */
occlum_status occlum_place_pieces(const occlum_pieces *pieces, const occlum_layout *layout,
                                  const uint32_t *random, void *copy, void *home);

/* From the home to the copy, and back. Any other offset is returned as it is. */
int64_t occlum_moved_offset(const occlum_pieces *pieces, const occlum_layout *layout,
                            int64_t offset);
int64_t occlum_home_offset(const occlum_pieces *pieces, const occlum_layout *layout,
                           int64_t offset);

#ifdef __cplusplus
}
#endif
#endif
