/* The helpers that gcc calls, on random operands. The native build has libgcc's. */
#include <complex.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef __int128 i128;
typedef unsigned __int128 u128;

static uint64_t seed = 1, digest;

static uint64_t next(void)
{
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return seed;
}

/* Long runs of zeros and ones find the carries and the ties. */
static u128 wide(void)
{
    u128 n = (u128)next() << 64;
    n |= next();
    n >>= next() % 128;
    if (next() % 2)
        n <<= next() % 128;
    return next() % 4 ? n : ~n;
}

static void mix(const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        digest = (digest ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
}

#define MIX(type, size, value)                                                                    \
    do {                                                                                          \
        type result = (value);                                                                    \
        result != result ? mix("NaN", 3) : mix(&result, size);                                    \
    } while (0)
#define ROUNDS(name) for (int round = 0; round < 4000 || (printf(name " %lx\n", digest), 0); round++)

static __float128 quad(void)
{
    static const uint16_t exponents[] = {0, 1, 2, 60, 16255, 16360, 16382, 16383, 16384, 16400,
                                         16440, 16496, 16511, 17407, 32766, 32767};
    u128 bits = wide() << 16 >> 16;
    bits |= (u128)exponents[next() % 16] << 112;
    bits |= (u128)(next() % 2) << 127;
    __float128 x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static double ordinary(void)
{
    static const double odd[] = {0.0, -0.0, INFINITY, -INFINITY, NAN};
    return next() % 6 ? (double)(int32_t)next() / 4096 : odd[next() % 5];
}

int main(void)
{
    ROUNDS("division") {
        u128 a = wide(), b = wide() | 2;
        MIX(u128, 16, a / b);
        MIX(u128, 16, (a ^ 1) % b);
        MIX(i128, 16, (i128)(a | 1) / (i128)b);
        MIX(i128, 16, (i128)(a | 3) % (i128)b);
        MIX(int, 4, __builtin_popcountll(a) + 100 * __builtin_clrsbll(b));
    }
    ROUNDS("conversion") {
        u128 a = wide();
        MIX(float, 4, a);
        MIX(float, 4, (i128)a);
        MIX(double, 8, a);
        MIX(double, 8, (i128)a);
        MIX(long double, 10, a);
        MIX(long double, 10, (i128)a);
        MIX(u128, 16, (double)(a / 2));
        MIX(i128, 16, (float)((i128)a / 2));
        MIX(i128, 16, (long double)((i128)a / 2) / 3);
        MIX(double, 8, __builtin_powi((double)(a % 100) / 7, round % 41 - 20));
    }
    ROUNDS("float128") {
        __float128 a = quad(), b = quad();
        MIX(__float128, 16, a + b);
        MIX(__float128, 16, a - b);
        MIX(__float128, 16, a * b);
        MIX(__float128, 16, a / b);
        MIX(int, 4, (a < b) + 2 * (a <= b) + 4 * (a == b) + 8 * (a > b) + 16 * (a >= a));
        MIX(float, 4, a);
        MIX(double, 8, a);
        MIX(long double, 10, a);
        MIX(__float128, 16, (double)b);
        MIX(__float128, 16, (long double)b);
        MIX(__float128, 16, (i128)wide());
        MIX(long, 8, a > -1e18 && a < 1e18 ? (long)a : 0);
        MIX(_Float16, 2, (_Float16)a * (_Float16)(round / 100.0));
    }
    ROUNDS("complex") {
        double a = ordinary(), b = ordinary(), c = ordinary(), d = ordinary();
        double complex x = __builtin_complex(a, b), y = __builtin_complex(c, d);
        MIX(double, 8, creal(x * y));
        MIX(double, 8, cimag(x * y));
        MIX(double, 8, creal(x / y));
        MIX(double, 8, cimag(x / y));
        MIX(long double, 10, cimagl((long double complex)x / y));
        MIX(int, 4, fpclassify(crealf((float complex)x / (float complex)y)) == FP_INFINITE);
    }
    volatile long double third = 1.0L / 3;
    printf("%.18Lf %.15Lf %.15Lf\n", third, expl(third), fmodl(10, third) + floorl(third * 100));
    return 0;
}
