/* __bf16, and the helpers for _Float16 that gcc 12 does not call by default. */
#include "soft_float.h"

HELPER float __extendbfsf2(float x) { return to_sf(from_bf(x)); }
HELPER float __truncsfbf2(float x) { return to_bf(from_sf(x)); }
HELPER float __truncdfbf2(double x) { return to_bf(from_df(x)); }
HELPER float __truncxfbf2(long double x) { return to_bf(from_xf(x)); }
HELPER float __trunctfbf2(__float128 x) { return to_bf(from_tf(x)); }
HELPER float __floatuntibf(u128 n) { return to_bf(normal(0, TOP, n)); }
HELPER float __floattibf(i128 n) { return to_bf(normal(n < 0, TOP, n < 0 ? -(u128)n : (u128)n)); }

/* clang 14 passes an __fp16 as an integer. */
static const struct format half = {10, 5};

HELPER float __gnu_h2f_ieee(uint16_t bits) { return to_sf(unpack(bits, half)); }
HELPER uint16_t __gnu_f2h_ieee(float x) { return (uint16_t)pack(from_sf(x), half); }

#ifdef __FLT16_MAX__
HELPER float __trunchfbf2(_Float16 x) { return to_bf(from_hf(x)); }

#define COMPLEX(name, operator)                                                                   \
    HELPER _Complex _Float16 name(_Float16 a, _Float16 b, _Float16 c, _Float16 d)                 \
    {                                                                                             \
        return __builtin_complex((float)a, (float)b) operator __builtin_complex((float)c, (float)d); \
    }

COMPLEX(__mulhc3, *)
COMPLEX(__divhc3, /)
#endif
