/* Unaligned loads and stores. musl's versions of these functions use `rep`, which is slow to start
   and whose pointers need confining first. */
#include <stddef.h>
#include <stdint.h>

typedef char block __attribute__((vector_size(16), may_alias, aligned(1)));
typedef uint64_t word8 __attribute__((may_alias, aligned(1)));
typedef uint32_t word4 __attribute__((may_alias, aligned(1)));

#define AT(type, pointer, offset) (*(type *)((char *)(pointer) + (offset)))

/* From here on `rep` is the faster. */
#define REP_THRESHOLD 2048

/* Copies up to 64 bytes. It loads all before it stores any, so the ranges may overlap. */
static inline void copy_short(void *to, const void *from, size_t n)
{
    if (n >= 16) {
        block first = AT(block, from, 0), last = AT(block, from, n - 16);
        if (n > 32) {
            block second = AT(block, from, 16), third = AT(block, from, n - 32);
            AT(block, to, 16) = second;
            AT(block, to, n - 32) = third;
        }
        AT(block, to, 0) = first;
        AT(block, to, n - 16) = last;
    } else if (n >= 8) {
        uint64_t first = AT(word8, from, 0), last = AT(word8, from, n - 8);
        AT(word8, to, 0) = first;
        AT(word8, to, n - 8) = last;
    } else if (n >= 4) {
        uint32_t first = AT(word4, from, 0), last = AT(word4, from, n - 4);
        AT(word4, to, 0) = first;
        AT(word4, to, n - 4) = last;
    } else if (n) {
        char first = AT(char, from, 0), middle = AT(char, from, n / 2), last = AT(char, from, n - 1);
        AT(char, to, 0) = first;
        AT(char, to, n / 2) = middle;
        AT(char, to, n - 1) = last;
    }
}

static inline void copy_32(void *to, const void *from)
{
    block first = AT(block, from, 0), second = AT(block, from, 16);
    AT(block, to, 0) = first;
    AT(block, to, 16) = second;
}

/* Copies more than 64 bytes, lowest first. */
static inline void copy_upward(char *to, const char *from, size_t n)
{
    block before_last = AT(block, from, n - 32), last = AT(block, from, n - 16);
    char *end = to + n - 32;
    for (; to < end; to += 32, from += 32)
        copy_32(to, from);
    AT(block, end, 0) = before_last;
    AT(block, end, 16) = last;
}
