/* Byte helpers and the few functions that the core's files share. */
#ifndef OCCLUM_CORE_INTERNAL_H
#define OCCLUM_CORE_INTERNAL_H

#include <stdbool.h>

#include "occlum_loader.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the core hashes its structs as they lie in memory, so it needs a little-endian host"
#endif

#define INTERNAL __attribute__((visibility("hidden")))

enum { SEGMENT_LOAD = 1, SEGMENT_INTERP = 3, SEGMENT_NOTE = 4 };
enum { LABEL_SIZE = 8 };
enum { NOTE_VAULT = 1, NOTE_PIECES = 2 }; /* the flags in a note's third word */

typedef uint16_t __attribute__((may_alias, aligned(1))) any_u16;
typedef uint32_t __attribute__((may_alias, aligned(1))) any_u32;
typedef uint64_t __attribute__((may_alias, aligned(1))) any_u64;
typedef uint64_t __attribute__((vector_size(16), may_alias, aligned(1))) any_u128;

static inline uint16_t load16(const uint8_t *at) { return *(const any_u16 *)at; }
static inline uint32_t load32(const uint8_t *at) { return *(const any_u32 *)at; }
static inline uint64_t load64(const uint8_t *at) { return *(const any_u64 *)at; }
static inline void store32(uint8_t *at, uint32_t value) { *(any_u32 *)at = value; }
static inline void store64(uint8_t *at, uint64_t value) { *(any_u64 *)at = value; }

static inline void copy_bytes(void *destination, const void *source, size_t size)
{
    uint8_t *to = destination;
    const uint8_t *from = source;
    size_t i = 0;
    for (; size - i >= 16; i += 16)
        *(any_u128 *)(to + i) = *(const any_u128 *)(from + i);
    for (; i < size; i++)
        to[i] = from[i];
}

static inline void fill_bytes(void *destination, uint8_t value, size_t size)
{
    uint8_t *to = destination;
    size_t i = 0;
    const uint64_t eight = value * UINT64_C(0x0101010101010101);
    for (; size - i >= 16; i += 16)
        *(any_u128 *)(to + i) = (any_u128){eight, eight};
    for (; i < size; i++)
        to[i] = value;
}

/* Not constant-time: the core handles nothing secret. */
static inline bool same_bytes(const void *left, const void *right, size_t size)
{
    const uint8_t *a = left, *b = right;
    for (size_t i = 0; i < size; i++)
        if (a[i] != b[i])
            return false;
    return true;
}

/* The offset of the first magic at or after `at`, or `size`. */
static inline size_t find_magic(const uint8_t *code, size_t size, size_t at)
{
    for (; at + 4 <= size; at++)
        if (load32(code + at) == OCCLUM_LABEL_MAGIC)
            return at;
    return size;
}

/* Fills in all of a zeroed *image but its approval, if the ELF's layout allows placement. */
INTERNAL bool occlum__read_layout(occlum_image *image, const uint8_t *elf, size_t size);

/* Whether each Occlum note names the approval's policy. With no note, that must be policy 1. */
INTERNAL bool occlum__notes_agree(const occlum_image *image, uint32_t *flags);

/* The public key that the store lists under this ID, revoked or not, or NULL. */
INTERNAL const uint8_t *occlum__find_key(const occlum_trust *trust, const uint8_t key_id[32]);

/* True for an encoded curve point of order 1, 2, 4 or 8. */
INTERNAL bool occlum__small_order(const uint8_t point[32]);

#endif
