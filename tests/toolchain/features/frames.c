/* Stack frames that the range analysis cannot follow by itself, and thread-local storage. */
#include <alloca.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define KEEP __attribute__((noipa))

static __thread int counter = 41;
static __thread long far_away[3000];
__thread char aligned_tls[64] __attribute__((aligned(256)));

KEEP static long sum(const char *bytes, size_t size)
{
    long total = 0;
    while (size--)
        total += *bytes++;
    return total;
}

KEEP static long with_alloca(size_t size) { return sum(memset(alloca(size), 1, size), size); }

KEEP static long with_arrays(int rounds)
{
    long total = 0;
    for (int n = 1; n <= rounds; n++) {
        char array[n * 700];
        memset(array, n, sizeof array);
        total += sum(array, sizeof array);
    }
    return total;
}

KEEP static long over_aligned(int n)
{
    char page[100] __attribute__((aligned(8192))), extra[n];
    memset(page, 2, sizeof page);
    memset(extra, 3, sizeof extra);
    volatile uintptr_t address = (uintptr_t)page;
    return sum(page, sizeof page) + sum(extra, sizeof extra) + (long)(address % 8192);
}

/* Frames on each side of the sizes at which %rsp leaves a label's slack, and then a guard. */
#define FRAME(size)                                                                               \
    KEEP static long frame_##size(int n)                                                          \
    {                                                                                             \
        volatile char room[size];                                                                 \
        room[0] = 1, room[size - 1] = 2, room[n] = 3;                                             \
        switch (n) {                                                                              \
        case 1: return with_alloca(room[0]);                                                      \
        case 2: return sum("abc", room[size - 1]) + 1;                                            \
        case 3: return room[n] * 7;                                                               \
        case 4: return with_arrays(room[0]);                                                      \
        case 5: return puts("five") > -room[0];                                                   \
        }                                                                                         \
        return room[0];                                                                           \
    }
#define EACH_FRAME(F) F(900) F(1100) F(2100) F(3100) F(4090) F(4300) F(2000000)
EACH_FRAME(FRAME)

struct big {
    long words[700];
};

KEEP static struct big by_value(struct big copy, int n)
{
    copy.words[n]++;
    return copy;
}

int main(int argc, char **argv)
{
    printf("%ld %ld %ld\n", with_alloca(100000), with_arrays(20), over_aligned(50));
#define SHOW(size) printf("%ld ", frame_##size(n));
    for (int n = 1; n <= 6; n++) {
        EACH_FRAME(SHOW)
    }
    struct big big = {{[699] = 5}};
    printf("%ld\n", by_value(by_value(big, 699), 699).words[699]);
    far_away[argc * 2999] = ++counter;
    volatile uintptr_t address = (uintptr_t)aligned_tls;
    printf("%ld %d\n", far_away[2999], (int)(address % 256));
    return 0;
}
