/* Takes floating-point numbers of any format apart, and puts them together, rounding to nearest. */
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

#ifdef __FLT16_MAX__
FORMAT(hf, _Float16, 10, 5)
#endif

/* gcc 12 has no __bf16, which is passed in the low half of a float's place. */
FORMAT(bf, float, 7, 8)
