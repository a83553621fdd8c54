/* The block functions at every small size and overlap, and the string instructions. */
#include <stdio.h>
#include <string.h>

static unsigned char room[12000];
static unsigned long digest;

static void fill(size_t size)
{
    for (size_t i = 0; i < size; i++) {
        digest = digest * 31 + room[i];
        room[i] = (unsigned char)(i * 7 + i / 256);
    }
}

__attribute__((noipa)) static void by_rep(void *to, const void *from, size_t size)
{
    __asm__ volatile("rep\n\tmovsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

/* The flags are in use across an instruction whose pointer needs confining. */
__attribute__((noipa)) static int store_if_less(char *to, int a, int b)
{
    _Bool less;
    __asm__ volatile("cmp %3,%2; stosb" : "=@ccl"(less), "+D"(to) : "r"(a), "r"(b), "a"(7) : "memory");
    return less;
}

int main(void)
{
    static const int shifts[] = {-70, -33, -32, -17, -1, 0, 1, 15, 16, 31, 32, 70};
    for (volatile size_t n = 0; n < 5000; n += n < 140 ? 1 : 477) {
        for (int i = 0; i < 12; i++) {
            memmove(room + 71 + shifts[i], room + 71, n);
            fill(n + 150);
        }
        memset(room + 3, (int)n + 0x180, n);
        fill(n + 20);
        memcpy(room + n + 5, room + 2, n);
        digest += !memcmp(room + n + 5, room + 2, n);
        room[2 + n * 2 / 3] ^= 0x80;
        digest += memcmp(room + n + 5, room + 2, n) > 0;
        fill(2 * n + 20);
    }
    by_rep(NULL, NULL, 0);
    by_rep(room, "copied", 7);
    printf("%lx %s ", digest, room);
    printf("%d %d\n", store_if_less((char *)room, 1, 2), store_if_less((char *)room, 2, 1));
    return 0;
}
