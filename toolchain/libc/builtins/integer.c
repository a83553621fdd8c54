/* The integer helpers that gcc calls. libgcc's own build is not instrumented. */
#include <stdint.h>
#include <stdlib.h>

typedef __int128 i128;
typedef unsigned __int128 u128;

#define HELPER __attribute__((__weak__))

/* The quotient must fit in 64 bits, or this traps as a division by zero does. */
static uint64_t divide_step(uint64_t high, uint64_t low, uint64_t divisor)
{
    __asm__("divq %2" : "+a"(low), "+d"(high) : "r"(divisor) : "cc");
    return low;
}

HELPER u128 __udivmodti4(u128 n, u128 d, u128 *remainder)
{
    uint64_t d_high = (uint64_t)(d >> 64), n_high = (uint64_t)(n >> 64);
    u128 quotient;
    if (!d_high) {
        uint64_t d_low = (uint64_t)d;
        quotient = (u128)(n_high / d_low) << 64 | divide_step(n_high % d_low, (uint64_t)n, d_low);
    } else {
        /* Dividing by the top 64 bits of d gives the quotient, or one more. */
        int shift = __builtin_clzll(d_high);
        uint64_t top = (uint64_t)(d << shift >> 64);
        uint64_t estimate = divide_step(n_high >> 1, (uint64_t)(n >> 1), top) >> (63 - shift);
        quotient = estimate ? estimate - 1 : 0;
        if (n - quotient * d >= d)
            quotient++;
    }
    if (remainder)
        *remainder = n - quotient * d;
    return quotient;
}

static u128 magnitude(i128 n) { return n < 0 ? -(u128)n : (u128)n; }

HELPER i128 __divmodti4(i128 n, i128 d, i128 *remainder)
{
    u128 rest, quotient = __udivmodti4(magnitude(n), magnitude(d), &rest);
    if (remainder)
        *remainder = (i128)(n < 0 ? -rest : rest);
    return (i128)((n < 0) != (d < 0) ? -quotient : quotient);
}

HELPER u128 __udivti3(u128 n, u128 d) { return __udivmodti4(n, d, NULL); }

HELPER i128 __divti3(i128 n, i128 d) { return __divmodti4(n, d, NULL); }

HELPER u128 __umodti3(u128 n, u128 d)
{
    u128 remainder;
    __udivmodti4(n, d, &remainder);
    return remainder;
}

HELPER i128 __modti3(i128 n, i128 d)
{
    i128 remainder;
    __divmodti4(n, d, &remainder);
    return remainder;
}

HELPER int __popcountdi2(uint64_t n)
{
    n -= n >> 1 & UINT64_C(0x5555555555555555);
    n = (n & UINT64_C(0x3333333333333333)) + (n >> 2 & UINT64_C(0x3333333333333333));
    n = (n + (n >> 4)) & UINT64_C(0x0f0f0f0f0f0f0f0f);
    return (int)(n * UINT64_C(0x0101010101010101) >> 56);
}

HELPER int __clrsbdi2(int64_t n)
{
    return __builtin_clzll((uint64_t)(n < 0 ? ~n : n) << 1 | 1);
}

/* -ftrapv */
#define CHECKED(name, type, operation)                                                            \
    HELPER type name(type a, type b)                                                              \
    {                                                                                             \
        type result;                                                                              \
        if (operation(a, b, &result))                                                             \
            abort();                                                                              \
        return result;                                                                            \
    }

#define TRAPPING(mode, type)                                                                      \
    CHECKED(__addv##mode##3, type, __builtin_add_overflow)                                        \
    CHECKED(__subv##mode##3, type, __builtin_sub_overflow)                                        \
    CHECKED(__mulv##mode##3, type, __builtin_mul_overflow)                                        \
    HELPER type __negv##mode##2(type a) { return __subv##mode##3(0, a); }                         \
    HELPER type __absv##mode##2(type a) { return a < 0 ? __subv##mode##3(0, a) : a; }

TRAPPING(si, int32_t)
TRAPPING(di, int64_t)
TRAPPING(ti, i128)
