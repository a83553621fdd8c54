/* Every form of AVX2's gathers. The elements that are masked off point at nothing. */
#include <immintrin.h>
#include <stdio.h>
#include <string.h>

static long table[16];

#define GATHER(mnemonic, index, mask, result, indices)                                             \
    do {                                                                                           \
        unsigned long out[4], left[4];                                                             \
        unsigned char below;                                                                       \
        __asm__("vmovdqu %3,%%ymm9; vmovdqu %4,%%ymm2; vpcmpeqd %%ymm3,%%ymm3,%%ymm3; cmp $1,%6;"  \
                mnemonic " %%" mask "2,8(%5,%%" index "9,4),%%" result "3; setb %2;"               \
                "vmovdqu %%ymm3,%0; vmovdqu %%ymm2,%1"                                             \
                : "=m"(out), "=m"(left), "=q"(below)                                               \
                : "m"(indices), "m"(chosen), "r"(table + 4), "r"(round), "m"(table)                \
                : "xmm2", "xmm3", "xmm9");                                                         \
        printf("%s %lx %lx %lx %lx %lx %d\n", mnemonic, out[0], out[1], out[2], out[3],            \
               left[0] | left[1] | left[2] | left[3], below);                                      \
    } while (0)

int main(void)
{
    for (int i = 0; i < 16; i++)
        table[i] = 0x0101010101010101 * (i + 1) + i;
    for (int round = 0; round < 2; round++) {
        int chosen[8] = {-1, -1, -1, -1, -1, -1, -1, -1}, dwords[8] = {-3, 5, 0, 9, 1, 2, -8, 7};
        long qwords[4] = {4, -2, 11, 6};
        if (round) {
            memset(chosen, 0x7f, 16);
            dwords[0] = dwords[1] = qwords[0] = qwords[1] = 1 << 29;
        }
        GATHER("vpgatherdd", "xmm", "xmm", "xmm", dwords);
        GATHER("vgatherdps", "ymm", "ymm", "ymm", dwords);
        GATHER("vgatherdpd", "xmm", "xmm", "xmm", dwords);
        GATHER("vpgatherdq", "xmm", "ymm", "ymm", dwords);
        GATHER("vpgatherqd", "xmm", "xmm", "xmm", qwords);
        GATHER("vgatherqps", "ymm", "xmm", "xmm", qwords);
        GATHER("vpgatherqq", "xmm", "xmm", "xmm", qwords);
        GATHER("vgatherqpd", "ymm", "ymm", "ymm", qwords);
    }

    volatile int step = 1;
    long long local[4] = {step, 20, 30, 40};
    __m256i found = _mm256_i64gather_epi64(local, _mm256_set_epi64x(0, step, 3, 2), 8);
    printf("%llx %llx\n", found[0] + found[1], found[2] + found[3]);
    found = _mm256_i64gather_epi64(NULL, _mm256_set1_epi64x((long)(table + step)), 1);
    printf("%llx\n", found[3]);
}
