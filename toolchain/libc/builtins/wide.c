/* What LLVM calls for 128-bit integers, mostly at -Oz. gcc compiles each of these in line. */
typedef __int128 i128;
typedef unsigned __int128 u128;

#define HELPER __attribute__((__weak__))

HELPER u128 __ashlti3(u128 n, int count) { return n << count; }
HELPER i128 __ashrti3(i128 n, int count) { return n >> count; }
HELPER u128 __lshrti3(u128 n, int count) { return n >> count; }
HELPER u128 __multi3(u128 a, u128 b) { return a * b; }

HELPER i128 __muloti4(i128 a, i128 b, int *overflowed)
{
    i128 product;
    *overflowed = __builtin_mul_overflow(a, b, &product);
    return product;
}
