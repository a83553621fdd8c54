#include <string.h>

#include "blocks.h"

void *memset(void *to, int value, size_t n)
{
    uint64_t word = (unsigned char)value * UINT64_C(0x0101010101010101);
    char *next = to;
    if (n >= REP_THRESHOLD) {
        __asm__ volatile("rep stosb" : "+D"(next), "+c"(n) : "a"(value) : "memory");
    } else if (n >= 16) {
        typedef uint64_t pair __attribute__((vector_size(16)));
        block filled = (block)(pair){word, word};
        for (; n > 32; n -= 32, next += 32)
            AT(block, next, 0) = AT(block, next, 16) = filled;
        if (n > 16)
            AT(block, next, 0) = filled;
        AT(block, next + n, -16) = filled;
    } else if (n >= 8) {
        AT(word8, to, 0) = AT(word8, to, n - 8) = word;
    } else if (n >= 4) {
        AT(word4, to, 0) = AT(word4, to, n - 4) = (uint32_t)word;
    } else if (n) {
        next[0] = next[n / 2] = next[n - 1] = (char)value;
    }
    return to;
}
