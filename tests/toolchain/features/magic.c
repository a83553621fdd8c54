/* Constants that hold the label's magic, 0f 1f 84 1b, or that complete it with their neighbours. */
#include <stdint.h>
#include <stdio.h>

#define KEEP __attribute__((noipa))
#define MAGIC 0x1b841f0f

KEEP static int whole(void) { return MAGIC; }
KEEP static uint64_t inside(void) { return 0x12341b841f0f5678; }
KEEP static uint64_t as_label(void) { return 0x4d4c434f1b841f0f; }
KEEP static void store(long *to) { *to = MAGIC; }
KEEP static int equals(const int *n) { return *n == MAGIC; }
KEEP static int times(const int *n) { return (int)(*n * (unsigned)MAGIC); }
KEEP static long plus(long n) { return n + MAGIC; }
KEEP static int masked(int n) { return n & MAGIC ? 3 : 4; }
KEEP static char load(const char *base) { return base[MAGIC]; }
KEEP static void after_modrm(int *n) { *n |= 0x1b841f; }
KEEP static void after_offset(char *base) { *(int *)(base + 0xf) = 0x1b841f; }
KEEP static void after_long_offset(char *base) { *(short *)(base + 0x1f0f0000) = 0x1b84; }
KEEP static long seventh(int a, int b, int c, int d, int e, int f, long g) { return g; }

int main(void)
{
    static union {
        char bytes[32];
        long word;
    } room;
    int n = MAGIC;
    printf("%x %lx %lx %d %x\n", whole(), inside(), as_label(), equals(&n), times(&n));
    printf("%lx %d %d %lx\n", plus(1), masked(1), masked(16), seventh(1, 2, 3, 4, 5, 6, MAGIC));
    store(&room.word);
    after_modrm(&n);
    after_offset(room.bytes);
    after_long_offset((char *)((uintptr_t)room.bytes + 24 - 0x1f0f0000));
    printf("%x %x ", n, load((char *)((uintptr_t)room.bytes - MAGIC)));
    for (int i = 0; i < 32; i++)
        printf("%02x", room.bytes[i] & 255);
    return 0;
}
