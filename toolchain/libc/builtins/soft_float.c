/* __float128 and _Float16, which x86-64 has no instructions for. They always round to nearest and
   raise no floating-point exception. */
#include <stdint.h>

typedef __int128 i128;
typedef unsigned __int128 u128;

#define HELPER __attribute__((__weak__))
#define BIT(n) ((u128)1 << (n))
#define TOP 126 /* which leaves room for a carry */

enum kind { ZERO, FINITE, INFINITE, NOT_A_NUMBER };

/* A finite number is digits * 2^(exponent - TOP). Bit 0 stands for all digits that were dropped. */
struct number {
    enum kind kind;
    int negative, exponent;
    u128 digits;
};

struct format {
    int fraction_bits, exponent_bits;
};

static const struct number invalid = {NOT_A_NUMBER, 1, 0, 0};

static u128 shifted_down(u128 n, int count)
{
    return count > 127 ? n != 0 : n >> count | (n >> count << count != n);
}

static struct number normal(int negative, int exponent, u128 digits)
{
    if (!digits)
        return (struct number){ZERO, negative, 0, 0};
    uint64_t high = (uint64_t)(digits >> 64);
    int up = (high ? __builtin_clzll(high) : 64 + __builtin_clzll((uint64_t)digits)) - 1;
    return (struct number){FINITE, negative, exponent - up,
                           up < 0 ? shifted_down(digits, 1) : digits << up};
}

static struct number unpack(u128 bits, struct format f)
{
    int ones = (1 << f.exponent_bits) - 1, field = (int)(bits >> f.fraction_bits) & ones;
    int negative = (int)(bits >> (f.fraction_bits + f.exponent_bits)) & 1;
    u128 digits = (bits & (BIT(f.fraction_bits) - 1)) << (TOP - f.fraction_bits);
    if (field == ones)
        return (struct number){digits ? NOT_A_NUMBER : INFINITE, negative, 0, digits};
    return normal(negative, (field ? field : 1) - ones / 2, field ? digits | BIT(TOP) : digits);
}

static u128 pack(struct number n, struct format f)
{
    int ones = (1 << f.exponent_bits) - 1, field = n.exponent + ones / 2;
    int spare = TOP - f.fraction_bits;
    u128 sign = (u128)n.negative << (f.fraction_bits + f.exponent_bits);
    u128 infinity = sign | (u128)ones << f.fraction_bits;
    if (n.kind == NOT_A_NUMBER)
        return infinity | (n.digits | BIT(TOP - 1)) >> spare;
    if (n.kind == ZERO)
        return sign;
    if (n.kind == INFINITE || field >= ones)
        return infinity;
    u128 digits = field < 1 ? shifted_down(n.digits, 1 - field) : n.digits;
    digits = (digits + BIT(spare - 1) - 1 + (digits >> spare & 1)) >> spare;
    /* The leading digit, and any carry from rounding, add into the exponent's field. */
    return sign | (((u128)(field < 1 ? 0 : field - 1) << f.fraction_bits) + digits);
}

#define FORMAT(mode, type, ...)                                                                   \
    static struct number from_##mode(type x)                                                      \
    {                                                                                             \
        u128 bits = 0;                                                                            \
        __builtin_memcpy(&bits, &x, sizeof x);                                                    \
        return unpack(bits, (struct format){__VA_ARGS__});                                        \
    }                                                                                             \
    static type to_##mode(struct number n)                                                        \
    {                                                                                             \
        u128 bits = pack(n, (struct format){__VA_ARGS__});                                        \
        type x;                                                                                   \
        __builtin_memcpy(&x, &bits, sizeof x);                                                    \
        return x;                                                                                 \
    }

FORMAT(sf, float, 23, 8)
FORMAT(df, double, 52, 11)
FORMAT(tf, __float128, 112, 15)

/* long double alone stores its leading digit. */
union extended {
    long double value;
    struct {
        uint64_t digits;
        uint16_t top;
    } parts;
};

static struct number from_xf(long double x)
{
    union extended e = {x};
    return unpack((u128)e.parts.top << 63 | (e.parts.digits & INT64_MAX), (struct format){63, 15});
}

static long double to_xf(struct number n)
{
    u128 bits = pack(n, (struct format){63, 15});
    union extended e = {.parts = {(uint64_t)bits & INT64_MAX, (uint16_t)(bits >> 63)}};
    e.parts.digits |= (uint64_t)((e.parts.top & 0x7fff) != 0) << 63;
    return e.value;
}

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
FORMAT(hf, _Float16, 10, 5)
CONVERSIONS(hf, _Float16, sf, float)
CONVERSIONS(hf, _Float16, df, double)
CONVERSIONS(hf, _Float16, xf, long double)
CONVERSIONS(hf, _Float16, tf, __float128)
HELPER long __eqhf2(_Float16 x, _Float16 y) { return __extendhfsf2(x) != __extendhfsf2(y); }
HELPER long __nehf2(_Float16 x, _Float16 y) { return __eqhf2(x, y); }
INTEGERS(hf, _Float16, ti, i128, u128)
#endif
