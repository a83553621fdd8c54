/* Calls the compilers' helpers by name, and prints a digest of each one's results. Natively they
   come from libgcc, or from compiler-rt where only LLVM has them. */
#include <stdint.h>
#include <stdio.h>

typedef uint64_t limb;
typedef __int128 i128;
typedef unsigned __int128 u128;

#define ROUNDS 3000
#define MOST 9 /* limbs */

static uint64_t state = 1, digest;

static uint64_t next(void)
{
    state = state * 6364136223846793005 + 1442695040888963407;
    return state ^ state >> 29;
}

/* Runs of ones and zeros reach the rare steps of division, and the ties of rounding. */
static limb edgy(void)
{
    limb bit = 1ull << next() % 64;
    limb kinds[] = {0, 0, -1, -1, bit, -bit, bit - 1, bit | 1ull << 63, next(), next() % bit};
    return kinds[next() % 10];
}

static u128 wide(void)
{
    u128 high = edgy();
    return high << 64 | edgy();
}

static int any_precision(void) { return 2 + next() % (64 * MOST - 1); }

static int number(limb *n)
{
    for (int i = 0; i < MOST; i++)
        n[i] = edgy();
    int precision = any_precision();
    return next() % 2 ? precision : -precision;
}

static void note(const void *result, int bits)
{
    for (int i = 0; i < bits; i++)
        digest = (digest ^ (((const uint8_t *)result)[i / 8] >> i % 8 & 1)) * 0x100000001b3;
}

#define CHECK(name, ...)                                                                          \
    digest = 1;                                                                                   \
    for (int round = 0; round < ROUNDS; round++) {                                                \
        __VA_ARGS__;                                                                              \
    }                                                                                             \
    printf("%s %016llx\n", #name, (unsigned long long)digest)

#define UNARY(name, result_type, bits, type, value)                                               \
    extern result_type name(type);                                                                \
    CHECK(name, result_type result = name(value); note(&result, bits))

#define SHIFT(name)                                                                               \
    extern u128 name(u128, int);                                                                  \
    CHECK(name, u128 n = wide(); n = name(n, round % 128); note(&n, 128))

#define AS(type, value) ((union { u128 bits; type x; }){value}.x)

#define TO_FLOAT(mode, type, bits)                                                                \
    extern type __floatbitint##mode(const limb *, int);                                           \
    CHECK(__floatbitint##mode, int precision = number(x);                                         \
          type result = __floatbitint##mode(x, precision); note(&result, bits))

/* A value is scaled down until it fits. */
#define FROM_FLOAT(mode, type, most)                                                              \
    extern void __fix##mode##bitint(limb *, int, type);                                           \
    CHECK(__fix##mode##bitint, int precision = any_precision(), is_signed = round % 2;            \
          type value = (type)(wide() >> 1) * 0x1p-127f;                                           \
          for (int i = next() % (precision - 1) % most; i; i--) value *= 2;                       \
          __fix##mode##bitint(r, is_signed ? -precision : precision,                              \
                              is_signed && round % 4 == 1 ? -value : value);                      \
          note(r, precision))

void __mulbitint3(limb *, int, const limb *, int, const limb *, int);
void __divmodbitint4(limb *, int, limb *, int, const limb *, int, const limb *, int);
_Complex _Float16 __mulhc3(_Float16, _Float16, _Float16, _Float16);
_Complex _Float16 __divhc3(_Float16, _Float16, _Float16, _Float16);
i128 __muloti4(i128, i128, int *);
u128 __multi3(u128, u128);

#ifdef NATIVE /* only clang 14's run-time library takes integers here */
uint16_t __gnu_f2h_ieee(float x) { return (union { _Float16 x; uint16_t bits; }){x}.bits; }
float __gnu_h2f_ieee(uint16_t bits) { return AS(_Float16, bits); }
#endif

static int is_zero(const limb *n, int precision)
{
    for (int i = 0; i < precision || i < -precision; i++)
        if (n[i / 64] >> i % 64 & 1)
            return 0;
    return 1;
}

static void divide(int round)
{
    limb x[MOST], y[MOST], q[MOST + 1], r[MOST + 1];
    int x_precision = number(x), y_precision = number(y), precision = 64 * MOST + 1;
    if (is_zero(y, y_precision))
        return;
    int wants_q = round % 3 != 0, wants_r = round % 3 != 1;
    __divmodbitint4(wants_q ? q : 0, wants_q * precision, wants_r ? r : 0, wants_r * precision, x,
                    x_precision, y, y_precision);
    note(q, wants_q * precision);
    note(r, wants_r * precision);
}

/* Small whole numbers make every step exact. */
static void complex_halves(void)
{
    int a = next() % 9 + 1, b = next() % 9 + 1, c = 1 << next() % 3, d = next() % 2 ? c : -c;
    _Complex _Float16 results[] = {__mulhc3(a, b, c, d), __divhc3(a, b + 0.5f, c, d)};
    note(results, 64);
}

int main(void)
{
    limb x[MOST], y[MOST], r[MOST];
    CHECK(__mulbitint3, int a = number(x), b = number(y), precision = any_precision();
          __mulbitint3(r, precision, x, a, y, b); note(r, precision));
    CHECK(__divmodbitint4, divide(round));
    TO_FLOAT(bf, _Float16, 16); /* which is passed as a __bf16 is */
    TO_FLOAT(hf, _Float16, 16);
    TO_FLOAT(sf, float, 32);
    TO_FLOAT(df, double, 64);
    TO_FLOAT(xf, long double, 80);
    TO_FLOAT(tf, __float128, 128);
    FROM_FLOAT(sf, float, 127);
    FROM_FLOAT(df, double, 1023);
    FROM_FLOAT(xf, long double, 1023);
    FROM_FLOAT(tf, __float128, 1023);

    UNARY(__extendbfsf2, float, 32, _Float16, AS(_Float16, next()));
    UNARY(__trunchfbf2, _Float16, 16, _Float16, AS(_Float16, next()));
    UNARY(__truncsfbf2, _Float16, 16, float, AS(float, edgy()));
    UNARY(__truncdfbf2, _Float16, 16, double, AS(double, edgy() ^ 0x3800000000000000));
    UNARY(__truncxfbf2, _Float16, 16, long double, (int64_t)edgy() * 0x1p-150L);
    UNARY(__trunctfbf2, _Float16, 16, __float128, (i128)wide() * 0x1p-200Q);
    UNARY(__floattibf, _Float16, 16, i128, wide());
    UNARY(__floatuntibf, _Float16, 16, u128, wide());
    CHECK(complex_halves, complex_halves());

    SHIFT(__ashlti3);
    SHIFT(__ashrti3);
    SHIFT(__lshrti3);
    CHECK(__multi3, u128 n = wide(); n = __multi3(n, wide()); note(&n, 128));
    CHECK(__muloti4, int over; i128 n = wide(); n = __muloti4(n, (i128)wide() >> 70, &over);
          note(&n, 128); note(&over, 32));
    UNARY(__gnu_f2h_ieee, uint16_t, 16, float, (int32_t)edgy() * (round % 2 ? 0x1p-14f : 0x1p-40f));
    UNARY(__gnu_h2f_ieee, float, 32, uint16_t, next() & 0xfbff);
    return 0;
}
