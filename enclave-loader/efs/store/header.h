/* The header: all that is read of an image before it is authenticated. */
#ifndef EFS_STORE_HEADER_H
#define EFS_STORE_HEADER_H

#include "efs/efs.h"

/* The structures of this file and `struct record` are the bytes of the format. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are little-endian");

enum { FORMAT_VERSION = 1, HEADER_COPIES = 2 };

/* Where a page is, and the key that sealed it and nothing else. All zeros is a hole. */
struct pointer {
    uint64_t block;
    uint8_t key[32], tag[16];
};

struct root {
    struct pointer top;
    uint64_t height; /* levels of index pages */
    uint64_t pages;  /* of data */
};

/* One state of the whole image. */
struct commit {
    uint8_t image[16];
    uint64_t generation;
    uint8_t stamp[16], previous_stamp[16]; /* random */
    uint64_t anchored;
    uint64_t limit, blocks, used, rotor;
    struct root space, tables;
    uint64_t tables_size, next_inode;
    uint8_t name_key[16];
};

enum { FROM_KEY = 1, FROM_PASSPHRASE = 2 };
struct preamble {
    char magic[8];
    uint32_t version, source, passes, kibibytes;
    uint8_t salt[16];
};

/* A user's key, as it is stretched for one preamble. */
struct sealer {
    struct preamble preamble;
    uint8_t key[32];
};

/* In order of how much they tell. */
enum verdict {
    HEADER_FOREIGN,
    HEADER_DAMAGED,
    HEADER_WRONG_KEY,
    HEADER_WANTS_KEY,
    HEADER_WANTS_PASSPHRASE,
    HEADER_NO_MEMORY,
    HEADER_NEWER,
    HEADER_GOOD
};

/* With a new salt. */
int sealer_new(struct sealer *sealer, const struct efs_key *key);

void header_seal(uint8_t block[EFS_BLOCK], const struct sealer *sealer,
                 const struct commit *commit);

/* `sealer` is zeros or from an earlier call. `key`, or NULL, is for when that does not fit. */
enum verdict header_open(const uint8_t block[EFS_BLOCK], const struct efs_key *key,
                         struct sealer *sealer, struct commit *commit);

#endif
