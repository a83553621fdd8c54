/* Chooses its code at run time, as libraries do, and prints which features it was offered. */
#include <cpuid.h>
#include <immintrin.h>
#include <stdio.h>

__attribute__((target("avx512f"), noinline)) static int widest(const int *numbers)
{
    return _mm512_reduce_add_epi32(_mm512_loadu_si512(numbers));
}

int main(int count, char **arguments)
{
    static const unsigned asked[][2] = {{1, 9}, {7, 0}, {7, 1}, {13, 0}, {13, 1}, {0x80000001, 9}};
    unsigned r[4], low, high;
    int numbers[16] = {40, 2};
    unsigned char below;
    (void)arguments;
    for (unsigned i = 0; i < sizeof asked / sizeof *asked; i++) {
        __asm__ volatile("cmp $1,%%ecx; cpuid; setb %4"
                         : "=a"(r[0]), "=b"(r[1]), "=c"(r[2]), "=d"(r[3]), "=m"(below)
                         : "a"(asked[i][0]), "c"(asked[i][1]));
        printf("%x %x %x %x %x %x %x\n", asked[i][0], asked[i][1], r[0], r[1], r[2], r[3], below);
    }
    __asm__ volatile(".byte 0x0f,0x01,0xd0" : "=a"(low), "=d"(high) : "c"(0));
    printf("0 0 %x 0 0 %x 0\n", low, high);
    fflush(stdout);

    __cpuid_count(7, 0, r[0], r[1], r[2], r[3]);
    return count > 1 || r[1] & bit_AVX512F ? widest(numbers) : numbers[0] + numbers[1];
}
