/* What LLVM compiles or spells otherwise than gcc. */
#include <stdio.h>

#define KEEP __attribute__((noinline))

__asm__(".globl by_hand\nby_hand: lea 1(%rdi),%eax; ret # with a comment\n\n"
        ".section .rodata\n.globl text\ntext: .string \"word\"\n.text");
int by_hand(int);
extern const char text[];

KEEP int größe(int n) { return n * 3; }
int other_name(int) __attribute__((alias("größe")));

static volatile int calls;
void missing(void) __attribute__((weak));
__attribute__((weak)) void present(void) { calls++; }
KEEP void if_missing(int n) { if (n) missing(); }
KEEP void if_present(int n) { if (n) present(); }

static __thread int row[600] = {1, 2, 3};
__thread long general __attribute__((tls_model("global-dynamic"))) = 5;
KEEP static long per_thread(int n) { return ++row[n] + row[599 - n]++ + general++; }

#if __has_attribute(preserve_most)
#define GENTLE __attribute__((preserve_most))
#else
#define GENTLE
#endif
KEEP GENTLE void gentle(void) { calls++; }
KEEP long across(long a, long b, long c, long d)
{
    gentle();
    return a + b * c - d;
}

KEEP static int large(int n)
{
    volatile char fixed[20000], more[n];
    fixed[n] = more[n - 1] = 7;
    return fixed[n] + more[n - 1];
}

KEEP static int in_line(int n)
{
    __asm__("1: add $2,%0\n\tcmp $20,%0; jb 1b" : "+r"(n) : : "cc");
    __asm__ volatile("");
    __asm__ goto("test %0,%0; jz %l1" : : "r"(n - 21) : "cc" : odd);
    return n;
odd:
    return -n;
}

KEEP static void leap(void **place) { __builtin_longjmp(place, 1); }
KEEP static int leaps(int n)
{
    void *place[5];
    if (!__builtin_setjmp(place))
        leap(place);
    return n;
}

struct block { long words[12]; };
KEEP static void copy(struct block *to, const struct block *from) { *to = *from; }
KEEP unsigned __int128 shifted(unsigned __int128 n, int count) { return n << count | n >> count; }
KEEP float through_half(float x) { volatile __fp16 half = x; return half; }

int main(int count, char **words)
{
    printf("%d %s %d\n", by_hand(count), text, other_name(count));
    if_missing(count - 1), if_present(count), if_present(count - 1);
    printf("%d %d %d\n", !missing, !present, leaps(count));
    long first = per_thread(count);
    printf("%ld %ld\n", first, per_thread(count));
    first = across(count, count + 1, count + 2, count + 3);
    printf("%ld %d %d\n", first, calls, large(9000 + count));
    struct block to, from = {{1, [11] = count}};
    copy(&to, &from);
    printf("%d %d %ld\n", in_line(count), in_line(count + 1), to.words[11]);
    printf("%lx %g\n", (long)(shifted(0x1234, 70 + count) >> 64), through_half(count / 3.0f));
    return words[count] != 0;
}
