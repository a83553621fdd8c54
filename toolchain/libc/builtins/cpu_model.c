/* The table behind __builtin_cpu_supports. It holds the features up to AVX2, FMA, BMI2, AES and
   PCLMUL; any other reads as absent, as those that the policy forbids must. */
#include <features.h>

hidden struct {
    unsigned vendor, type, subtype, features;
} __cpu_model;
hidden unsigned __cpu_features2[8];

enum { EBX = 1, ECX, EDX };

static const struct {
    unsigned char feature, leaf, reg, bit, needs_avx;
} table[] = {
    {0, 1, EDX, 15, 0}, /* cmov */    {1, 1, EDX, 23, 0},  /* mmx */
    {2, 1, ECX, 23, 0}, /* popcnt */  {3, 1, EDX, 25, 0},  /* sse */
    {4, 1, EDX, 26, 0}, /* sse2 */    {5, 1, ECX, 0, 0},   /* sse3 */
    {6, 1, ECX, 9, 0},  /* ssse3 */   {7, 1, ECX, 19, 0},  /* sse4.1 */
    {8, 1, ECX, 20, 0}, /* sse4.2 */  {9, 1, ECX, 28, 1},  /* avx */
    {10, 7, EBX, 5, 1}, /* avx2 */    {14, 1, ECX, 12, 1}, /* fma */
    {16, 7, EBX, 3, 0}, /* bmi */     {17, 7, EBX, 8, 0},  /* bmi2 */
    {18, 1, ECX, 25, 0}, /* aes */    {19, 1, ECX, 1, 0},  /* pclmul */
};

static void cpuid(unsigned leaf, unsigned r[4])
{
    __asm__("cpuid" : "=a"(r[0]), "=b"(r[EBX]), "=c"(r[ECX]), "=d"(r[EDX]) : "a"(leaf), "c"(0));
}

__attribute__((constructor(101))) hidden int __cpu_indicator_init(void)
{
    unsigned basic[4], first[4], seventh[4] = {0}, saved_state = 0;
    cpuid(0, basic);
    cpuid(1, first);
    if (basic[0] >= 7)
        cpuid(7, seventh);
    if (first[ECX] >> 27 & 1)
        __asm__ volatile("xgetbv" : "=a"(saved_state) : "c"(0) : "rdx");
    __cpu_model.vendor = basic[EBX] == 0x756e6547 ? 1 : basic[EBX] == 0x68747541 ? 2 : 3;
    for (unsigned i = 0; i < sizeof table / sizeof *table; i++) {
        unsigned word = (table[i].leaf == 1 ? first : seventh)[table[i].reg];
        if (word >> table[i].bit & 1 && (!table[i].needs_avx || (saved_state & 6) == 6))
            __cpu_model.features |= 1u << table[i].feature;
    }
    return 0;
}
