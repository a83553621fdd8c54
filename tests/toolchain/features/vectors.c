/* AVX2, FMA and BMI intrinsics, chosen at run time, and loops for the vectoriser. */
#include <immintrin.h>
#include <stdio.h>

static int numbers[1000], order[1000];

__attribute__((target("avx2,fma,bmi2"), noipa)) static void with_avx2(int *out, const int *in)
{
    __m256i some = _mm256_setr_epi32(-1, 0, -1, 0, 0, -1, 0, 0);
    __m256i x = _mm256_loadu_si256((const __m256i *)in);
    x = _mm256_add_epi32(_mm256_mullo_epi32(x, x), _mm256_maskload_epi32(in + 8, some));
    __m256 y = _mm256_cvtepi32_ps(x);
    x = _mm256_cvtps_epi32(_mm256_fmadd_ps(y, _mm256_set1_ps(2), y));
    _mm256_maskstore_epi32(out, some, x);
    _mm_maskmoveu_si128(_mm256_castsi256_si128(x), _mm_set1_epi16(0x80), (char *)(out + 8));
    out[12] = (int)_pdep_u32(in[5], 0xf0f0);
    _mm_prefetch(in + 5000, _MM_HINT_T0);
}

__attribute__((noipa)) static long dot(const int *a, const int *b, int n)
{
    long total = 0;
    for (int i = 0; i < n; i++)
        total += (long)a[i] * a[b[i]];
    return total;
}

int main(void)
{
    int out[13] = {0};
    for (int i = 0; i < 1000; i++)
        numbers[i] = i * 3 + 1, order[i] = i * 7 % 1000;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2"))
        return 1;
    with_avx2(out, numbers);
    for (int i = 0; i < 13; i++)
        printf("%d ", out[i]);
    printf("%ld\n", dot(numbers, order, 1000));
    return 0;
}
