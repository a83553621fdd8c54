#include <string.h>

#include "blocks.h"

int memcmp(const void *left, const void *right, size_t n)
{
    const unsigned char *l = left, *r = right;
    for (; n >= 8; n -= 8, l += 8, r += 8) {
        uint64_t different = AT(word8, l, 0) ^ AT(word8, r, 0);
        if (different) {
            int first = __builtin_ctzll(different) / 8;
            return l[first] - r[first];
        }
    }
    for (; n; n--, l++, r++)
        if (*l != *r)
            return *l - *r;
    return 0;
}
