/* What gcc 14 and later call for _BitInt. A number is an array of limbs, the lowest first, and a
   precision in bits, which is negative if the number is signed. Bits above that hold anything. */
#include "soft_float.h"

typedef uint64_t limb;

static int limbs(int precision) { return ((precision < 0 ? -precision : precision) + 63) / 64; }

static int significant(const limb *n, int size)
{
    while (size && !n[size - 1])
        size--;
    return size;
}

static void negate(limb *n, int size)
{
    int carry = 1;
    for (int i = 0; i < size; i++) {
        n[i] = ~n[i] + carry;
        carry &= !n[i];
    }
}

/* Writes the absolute value, in limbs(precision) limbs, and says whether the number is negative. */
static int load(limb *to, const limb *from, int precision)
{
    int size = limbs(precision), spare = -(precision < 0 ? -precision : precision) & 63;
    __builtin_memcpy(to, from, size * sizeof *to);
    limb top = to[size - 1] << spare;
    int negative = precision < 0 && top >> 63;
    to[size - 1] = negative ? ~(~top >> spare) : top >> spare;
    if (negative)
        negate(to, size);
    return negative;
}

static void store(limb *to, int precision, const limb *from, int size, int negative)
{
    for (int i = 0; i < limbs(precision); i++)
        to[i] = i < size ? from[i] : 0;
    if (negative)
        negate(to, limbs(precision));
}

HELPER void __mulbitint3(limb *result, int precision, const limb *x, int x_precision, const limb *y,
                         int y_precision)
{
    limb a[limbs(x_precision)], b[limbs(y_precision)];
    int negative = load(a, x, x_precision) != load(b, y, y_precision), size = limbs(precision);
    int a_size = significant(a, limbs(x_precision)), b_size = significant(b, limbs(y_precision));
    __builtin_memset(result, 0, size * sizeof *result);
    for (int i = 0; i < a_size; i++) {
        u128 carry = 0;
        for (int j = 0; j <= b_size && i + j < size; j++) {
            carry += (u128)a[i] * (j < b_size ? b[j] : 0) + result[i + j];
            result[i + j] = (limb)carry;
            carry >>= 64;
        }
    }
    if (negative)
        negate(result, size);
}

/* The 64 bits from bit `start` on. Those outside the number are zero. */
static limb bits_at(const limb *n, int size, int start)
{
    int place = start >> 6;
    limb low = place >= 0 && place < size ? n[place] : 0;
    limb high = place >= -1 && place + 1 < size ? n[place + 1] : 0;
    return (limb)(((u128)high << 64 | low) >> (start & 63));
}

/* Takes as many of `d` as there are from `rest`, which has one more limb, and returns how many. */
static limb take(limb *rest, const limb *d, int size)
{
    /* Dividing by the top 64 bits of d gives that count, or up to two more. */
    int start = 64 * (size - 1) - __builtin_clzll(d[size - 1]);
    u128 top = (u128)bits_at(rest, size + 1, start + 64) << 64 | bits_at(rest, size + 1, start);
    u128 estimate = top / bits_at(d, size, start), carry = 0;
    limb count = estimate >> 64 ? UINT64_MAX : (limb)estimate;
    for (int i = 0; i <= size; i++) {
        carry += (u128)count * (i < size ? d[i] : 0);
        carry = (carry >> 64) + __builtin_sub_overflow(rest[i], (limb)carry, &rest[i]);
    }
    for (; carry; count--) {
        u128 sum = 0;
        for (int i = 0; i <= size; i++, sum >>= 64) {
            sum += (u128)rest[i] + (i < size ? d[i] : 0);
            rest[i] = (limb)sum;
        }
        carry -= sum;
    }
    return count;
}

HELPER void __divmodbitint4(limb *quotient, int quotient_precision, limb *remainder,
                            int remainder_precision, const limb *x, int x_precision, const limb *y,
                            int y_precision)
{
    limb rest[limbs(x_precision) + 1], counts[limbs(x_precision)], d[limbs(y_precision)];
    int x_negative = load(rest, x, x_precision), y_negative = load(d, y, y_precision);
    int size = significant(rest, limbs(x_precision)), d_size = significant(d, limbs(y_precision));
    if (!d_size) /* this traps, as any division by zero does */
        rest[0] = *(volatile limb *)rest / *(volatile limb *)d;
    rest[size] = 0;
    for (int i = size - d_size; i >= 0; i--)
        counts[i] = take(rest + i, d, d_size);
    if (quotient)
        store(quotient, quotient_precision, counts, size - d_size + 1, x_negative != y_negative);
    if (remainder)
        store(remainder, remainder_precision, rest, size, x_negative);
}

static struct number from_limbs(const limb *x, int precision)
{
    limb n[limbs(precision)];
    int negative = load(n, x, precision), size = significant(n, limbs(precision));
    int start = size ? 64 * size - __builtin_clzll(n[size - 1]) - 128 : 0;
    u128 digits = (u128)bits_at(n, size, start + 64) << 64 | bits_at(n, size, start);
    for (int below = start; below > 0; below -= 64)
        digits |= bits_at(n, size, below - 64) != 0;
    return normal(negative, TOP + start, digits);
}

static void to_limbs(limb *result, int precision, struct number n)
{
    limb digits[] = {(limb)n.digits, (limb)(n.digits >> 64)};
    for (int i = 0; i < limbs(precision); i++)
        result[i] = n.kind == FINITE ? bits_at(digits, 2, 64 * i + TOP - n.exponent) : 0;
    if (n.negative)
        negate(result, limbs(precision));
}

#define TO_FLOAT(mode, type)                                                                      \
    HELPER type __floatbitint##mode(const limb *n, int precision)                                 \
    {                                                                                             \
        return to_##mode(from_limbs(n, precision));                                               \
    }
#define BOTH_WAYS(mode, type)                                                                     \
    TO_FLOAT(mode, type)                                                                          \
    HELPER void __fix##mode##bitint(limb *n, int precision, type x)                               \
    {                                                                                             \
        to_limbs(n, precision, from_##mode(x));                                                   \
    }

BOTH_WAYS(sf, float)
BOTH_WAYS(df, double)
BOTH_WAYS(xf, long double)
BOTH_WAYS(tf, __float128)
TO_FLOAT(bf, float)
#ifdef __FLT16_MAX__
TO_FLOAT(hf, _Float16)
#endif
