/* __float128 and _Float16, which x86-64 has no instructions for. They always round to nearest and
   raise no floating-point exception. */
#include "soft_float.h"

static const struct number invalid = {NOT_A_NUMBER, 1, 0, 0};

static struct number sum(struct number a, struct number b)
{
    if (a.kind == NOT_A_NUMBER || b.kind == NOT_A_NUMBER)
        return a.kind == NOT_A_NUMBER ? a : b;
    if (a.kind != b.kind)
        return a.kind > b.kind ? a : b;
    if (a.kind != FINITE && a.negative != b.negative)
        return a.kind == ZERO ? normal(0, 0, 0) : invalid;
    if (a.kind != FINITE)
        return a;
    if (a.exponent < b.exponent || (a.exponent == b.exponent && a.digits < b.digits))
        return sum(b, a);
    u128 other = shifted_down(b.digits, a.exponent - b.exponent);
    u128 digits = a.negative == b.negative ? a.digits + other : a.digits - other;
    return normal(digits && a.negative, a.exponent, digits);
}

static struct number product(struct number a, struct number b)
{
    if (a.kind == NOT_A_NUMBER || b.kind == NOT_A_NUMBER)
        return a.kind == NOT_A_NUMBER ? a : b;
    int negative = a.negative != b.negative;
    if (a.kind == INFINITE || b.kind == INFINITE)
        return a.kind == ZERO || b.kind == ZERO ? invalid : (struct number){INFINITE, negative, 0, 0};
    u128 a_low = (uint64_t)a.digits, a_high = a.digits >> 64;
    u128 b_low = (uint64_t)b.digits, b_high = b.digits >> 64;
    u128 middle = a_low * b_high + a_high * b_low + (a_low * b_low >> 64);
    int dropped = (uint64_t)middle || (uint64_t)(a_low * b_low);
    u128 digits = (a_high * b_high + (middle >> 64)) | (u128)dropped;
    return normal(negative, a.exponent + b.exponent + 128 - TOP, digits);
}

static struct number quotient(struct number a, struct number b)
{
    if (a.kind == NOT_A_NUMBER || b.kind == NOT_A_NUMBER)
        return a.kind == NOT_A_NUMBER ? a : b;
    int negative = a.negative != b.negative;
    if (a.kind != FINITE && a.kind == b.kind)
        return invalid;
    if (a.kind != FINITE || b.kind != FINITE)
        return (struct number){a.kind > b.kind ? INFINITE : ZERO, negative, 0, 0};
    u128 digits = 0, rest = a.digits;
    for (int place = TOP; place >= 0; place--, rest <<= 1)
        if (rest >= b.digits) {
            rest -= b.digits;
            digits |= BIT(place);
        }
    return normal(negative, a.exponent - b.exponent, digits | (rest != 0));
}

static struct number negated(struct number n)
{
    n.negative ^= n.kind != NOT_A_NUMBER;
    return n;
}

static long compare(__float128 x, __float128 y, long unordered)
{
    struct number a = from_tf(x), b = from_tf(y), difference = sum(a, negated(b));
    if (a.kind == NOT_A_NUMBER || b.kind == NOT_A_NUMBER)
        return unordered;
    if (difference.kind == ZERO || difference.kind == NOT_A_NUMBER) /* or equal infinities */
        return 0;
    return difference.negative ? -1 : 1;
}

static u128 truncated(struct number n)
{
    if (n.kind != FINITE || n.exponent < 0 || n.exponent > 127)
        return 0;
    u128 size = n.exponent > TOP ? n.digits << 1 : n.digits >> (TOP - n.exponent);
    return n.negative ? -size : size;
}

#define BINARY(name, type, result) HELPER type name(__float128 x, __float128 y) { return result; }

BINARY(__addtf3, __float128, to_tf(sum(from_tf(x), from_tf(y))))
BINARY(__subtf3, __float128, to_tf(sum(from_tf(x), negated(from_tf(y)))))
BINARY(__multf3, __float128, to_tf(product(from_tf(x), from_tf(y))))
BINARY(__divtf3, __float128, to_tf(quotient(from_tf(x), from_tf(y))))
BINARY(__eqtf2, long, compare(x, y, 1))
BINARY(__netf2, long, compare(x, y, 1))
BINARY(__lttf2, long, compare(x, y, 1))
BINARY(__letf2, long, compare(x, y, 1))
BINARY(__gttf2, long, compare(x, y, -1))
BINARY(__getf2, long, compare(x, y, -1))
BINARY(__unordtf2, long, compare(x, y, 2) == 2)

#define CONVERSIONS(narrow, narrow_type, wide, wide_type)                                         \
    HELPER wide_type __extend##narrow##wide##2(narrow_type x) { return to_##wide(from_##narrow(x)); } \
    HELPER narrow_type __trunc##wide##narrow##2(wide_type x) { return to_##narrow(from_##wide(x)); }

#define INTEGERS(mode, type, size, signed_type, unsigned_type)                                    \
    HELPER signed_type __fix##mode##size(type x) { return (signed_type)truncated(from_##mode(x)); } \
    HELPER unsigned_type __fixuns##mode##size(type x)                                             \
    {                                                                                             \
        return (unsigned_type)truncated(from_##mode(x));                                          \
    }                                                                                             \
    HELPER type __floatun##size##mode(unsigned_type n) { return to_##mode(normal(0, TOP, n)); }   \
    HELPER type __float##size##mode(signed_type n)                                                \
    {                                                                                             \
        return to_##mode(normal(n < 0, TOP, n < 0 ? -(u128)n : (u128)n));                         \
    }

CONVERSIONS(sf, float, tf, __float128)
CONVERSIONS(df, double, tf, __float128)
CONVERSIONS(xf, long double, tf, __float128)
INTEGERS(tf, __float128, si, int32_t, uint32_t)
INTEGERS(tf, __float128, di, int64_t, uint64_t)
INTEGERS(tf, __float128, ti, i128, u128)

#ifdef __FLT16_MAX__
CONVERSIONS(hf, _Float16, sf, float)
CONVERSIONS(hf, _Float16, df, double)
CONVERSIONS(hf, _Float16, xf, long double)
CONVERSIONS(hf, _Float16, tf, __float128)
HELPER long __eqhf2(_Float16 x, _Float16 y) { return __extendhfsf2(x) != __extendhfsf2(y); }
HELPER long __nehf2(_Float16 x, _Float16 y) { return __eqhf2(x, y); }
INTEGERS(hf, _Float16, ti, i128, u128)
#endif
