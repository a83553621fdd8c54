/* Searches 16 bytes at a time. An aligned block lies in one page, so reading all of it is safe. */
#include <stddef.h>
#include <stdint.h>

typedef char aligned_block __attribute__((vector_size(16), may_alias));

/* A bit for each byte of the block that is `wanted`, or (with `or_zero`) zero. */
static inline unsigned matches(const aligned_block *block, char wanted, int or_zero)
{
    aligned_block found = *block == wanted;
    if (or_zero)
        found |= *block == 0;
    return __builtin_ia32_pmovmskb128(found);
}

/* The offset of the first match. If none is among the first `limit` bytes, it is at least that. */
static inline size_t scan(const char *start, char wanted, int or_zero, size_t limit)
{
    size_t skipped = (uintptr_t)start % 16;
    unsigned found = matches((const aligned_block *)(start - skipped), wanted, or_zero) >> skipped;
    if (found)
        return __builtin_ctz(found);
    size_t offset = 16 - skipped;
    for (; limit == SIZE_MAX || offset < limit; offset += 16)
        if ((found = matches((const aligned_block *)(start + offset), wanted, or_zero)))
            return offset + __builtin_ctz(found);
    return offset;
}
