/* Atomics of every size, and the bit instructions that reach past their operand. */
#include <stdatomic.h>
#include <stdio.h>

#define KEEP __attribute__((noipa))

KEEP static int set_bit(atomic_uint *word, int bit)
{
    return (atomic_fetch_or(word, 1u << bit) & 1u << bit) != 0;
}

KEEP static int clear_bit(atomic_ulong *word, int bit)
{
    return (atomic_fetch_and(word, ~(1ul << bit)) & 1ul << bit) != 0;
}

KEEP static int flip_far(unsigned *bits, int bit)
{
    _Bool was;
    __asm__ volatile("lock; btcl %2,%1" : "=@ccc"(was), "+m"(*bits) : "r"(bit) : "memory");
    return was;
}

struct triple {
    long a, b, c;
};

int main(void)
{
    static atomic_uint word;
    static atomic_ulong wide = -1;
    static unsigned bits[8];
    for (int round = 0; round < 2; round++) {
        printf("%d %d ", set_bit(&word, 31), clear_bit(&wide, 40));
        printf("%d %d ", flip_far(bits + 4, 100), flip_far(bits + 4, -100));
        printf("%x %lx %x %x\n", word, wide, bits[0], bits[7]);
    }

    static _Atomic __int128 pair = 5;
    static _Atomic double real = 1;
    static _Atomic struct triple triple;
    __int128 expected = 4;
    printf("%d ", atomic_compare_exchange_strong(&pair, &expected, 9));
    printf("%d ", atomic_compare_exchange_strong(&pair, &expected, -1));
    pair += 3, real *= 2.5, triple = (struct triple){1, 2, 3};
    struct triple old = atomic_exchange(&triple, ((struct triple){4, 5, 6})), now = triple;
    printf("%ld %g %ld %ld\n", (long)pair, real, old.c, now.c);
    return 0;
}
