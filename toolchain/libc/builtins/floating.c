/* Conversions between floating point and 128-bit integers, and integer powers. */
#include <stdint.h>

typedef __int128 i128;
typedef unsigned __int128 u128;

#define HELPER __attribute__((__weak__))

/* Exact, since long double has a 64-bit significand. */
static long double high_part(u128 n) { return (long double)(uint64_t)(n >> 64) * 0x1p64L; }

HELPER long double __floatuntixf(u128 n) { return high_part(n) + (uint64_t)n; }

HELPER long double __floattixf(i128 n) { return (int64_t)(n >> 64) * 0x1p64L + (uint64_t)n; }

/* Keeps the top 64 bits, the last of them set if any lower one is. Rounding that to 53 bits or
   fewer gives what rounding the whole would. */
static long double narrowed(u128 n)
{
    int dropped = n >> 64 ? 64 - __builtin_clzll((uint64_t)(n >> 64)) : 0;
    u128 kept = n >> dropped;
    return __floatuntixf((kept | (kept << dropped != n)) << dropped);
}

static u128 truncated(long double x)
{
    uint64_t high = (uint64_t)(x * 0x1p-64L);
    return (u128)high << 64 | (uint64_t)(x - high * 0x1p64L);
}

#define FROM_INTEGER(mode, type)                                                                  \
    HELPER type __floatunti##mode(u128 n) { return (type)narrowed(n); }                           \
    HELPER type __floatti##mode(i128 n)                                                           \
    {                                                                                             \
        return (type)(n < 0 ? -narrowed(-(u128)n) : narrowed((u128)n));                           \
    }

#define TO_INTEGER_AND_POWER(mode, type)                                                          \
    HELPER u128 __fixuns##mode##ti(type x) { return x < 0 ? 0 : truncated(x); }                   \
    HELPER i128 __fix##mode##ti(type x) { return (i128)(x < 0 ? -truncated(-x) : truncated(x)); } \
    HELPER type __powi##mode##2(type x, int exponent)                                             \
    {                                                                                             \
        unsigned n = exponent < 0 ? -(unsigned)exponent : (unsigned)exponent;                     \
        type result = n & 1 ? x : 1;                                                              \
        while (n >>= 1) {                                                                         \
            x *= x;                                                                               \
            if (n & 1)                                                                            \
                result *= x;                                                                      \
        }                                                                                         \
        return exponent < 0 ? 1 / result : result;                                                \
    }

FROM_INTEGER(sf, float)
FROM_INTEGER(df, double)
TO_INTEGER_AND_POWER(sf, float)
TO_INTEGER_AND_POWER(df, double)
TO_INTEGER_AND_POWER(xf, long double)
