/* Complex multiplication and division, with the infinities that annex G of the C standard asks. */
#include <float.h>

#define HELPER __attribute__((__weak__))
#define IS_NAN __builtin_isnan
#define IS_INF __builtin_isinf
#define IS_FINITE __builtin_isfinite

/* 1 for an infinity and otherwise 0, with the sign of x. */
#define DIRECTION(x) (__builtin_signbit(x) ? -(float)!!IS_INF(x) : (float)!!IS_INF(x))
#define ZERO_IF_NAN(x) (IS_NAN(x) ? DIRECTION(x) : (x))
#define MAGNITUDE(x) ((x) < 0 ? -(x) : (x))

#define MULTIPLY(name, type)                                                                      \
    HELPER _Complex type name(type a, type b, type c, type d)                                     \
    {                                                                                             \
        type ac = a * c, bd = b * d, ad = a * d, bc = b * c;                                      \
        int left = IS_INF(a) || IS_INF(b), right = IS_INF(c) || IS_INF(d);                        \
        int overflowed = IS_INF(ac) || IS_INF(bd) || IS_INF(ad) || IS_INF(bc);                    \
        if (!IS_NAN(ac - bd) || !IS_NAN(ad + bc) || !(left || right || overflowed))               \
            return __builtin_complex(ac - bd, ad + bc);                                           \
        a = left ? DIRECTION(a) : ZERO_IF_NAN(a);                                                 \
        b = left ? DIRECTION(b) : ZERO_IF_NAN(b);                                                 \
        c = right ? DIRECTION(c) : ZERO_IF_NAN(c);                                                \
        d = right ? DIRECTION(d) : ZERO_IF_NAN(d);                                                \
        type infinity = __builtin_inff();                                                         \
        return __builtin_complex(infinity * (a * c - b * d), infinity * (a * d + b * c));         \
    }

/* Smith's method divides by the larger of c and d first. Scaling by a power of two keeps it from
   overflow and underflow at the ends of the range. It works in `wide`, with that type's limits. */
#define DIVIDE(name, type, wide, largest, smallest, epsilon)                                      \
    HELPER _Complex type name(type a0, type b0, type c0, type d0)                                 \
    {                                                                                             \
        int turned = MAGNITUDE(c0) < MAGNITUDE(d0);                                               \
        wide a = turned ? b0 : a0, b = turned ? a0 : b0;                                          \
        wide c = turned ? d0 : c0, d = turned ? c0 : d0;                                          \
        wide scale = MAGNITUDE(c) >= (largest) / 2 ? 0.5f                                         \
                     : MAGNITUDE(c) < (epsilon)    ? 1 / (epsilon)                                \
                                                   : 1;                                           \
        a *= scale, b *= scale, c *= scale, d *= scale;                                           \
        wide ratio = d / c, denominator = d * ratio + c;                                          \
        int tiny = !(MAGNITUDE(ratio) > (smallest));                                              \
        wide b_part = tiny ? d * (b / c) : b * ratio, a_part = tiny ? d * (a / c) : a * ratio;    \
        type x = (type)((a + b_part) / denominator);                                              \
        type y = (type)((turned ? a_part - b : b - a_part) / denominator);                        \
        if (!IS_NAN(x) || !IS_NAN(y))                                                             \
            return __builtin_complex(x, y);                                                       \
        type factor = __builtin_inff();                                                           \
        if (c0 == 0 && d0 == 0 && (!IS_NAN(a0) || !IS_NAN(b0))) {                                 \
            factor = __builtin_signbit(c0) ? -factor : factor;                                    \
            return __builtin_complex(factor * a0, factor * b0);                                   \
        }                                                                                         \
        if ((IS_INF(a0) || IS_INF(b0)) && IS_FINITE(c0) && IS_FINITE(d0))                         \
            a0 = DIRECTION(a0), b0 = DIRECTION(b0);                                               \
        else if ((IS_INF(c0) || IS_INF(d0)) && IS_FINITE(a0) && IS_FINITE(b0))                    \
            c0 = DIRECTION(c0), d0 = DIRECTION(d0), factor = 0;                                   \
        else                                                                                      \
            return __builtin_complex(x, y);                                                       \
        return __builtin_complex(factor * (a0 * c0 + b0 * d0), factor * (b0 * c0 - a0 * d0));     \
    }

MULTIPLY(__mulsc3, float)
MULTIPLY(__muldc3, double)
MULTIPLY(__mulxc3, long double)
MULTIPLY(__multc3, _Float128)
DIVIDE(__divsc3, float, double, DBL_MAX, DBL_MIN, DBL_EPSILON)
DIVIDE(__divdc3, double, double, DBL_MAX, DBL_MIN, DBL_EPSILON)
DIVIDE(__divxc3, long double, long double, LDBL_MAX, LDBL_MIN, LDBL_EPSILON)
DIVIDE(__divtc3, _Float128, _Float128, __FLT128_MAX__, __FLT128_MIN__, __FLT128_EPSILON__)
