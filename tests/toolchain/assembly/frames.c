#include "check.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

__asm__(".text; .globl private; private: lea 0x70(%r10),%r15; ret");

long calls_out(), with_helper();
static volatile int left = 20;
static volatile long in_handler;

static long seventh(long a, long b, long c, long d, long e, long f, long n)
{
    return a + b + c + d + e + f + (n ? calls_out(n - 1, seventh) : 0);
}

static void tick(int number)
{
    in_handler = calls_out(2L, seventh) + with_helper(number);
    left--;
}

int main(void)
{
    for (long i = 0; i < 3; i++) {
        SHOW(aligned, 700 * i);
        SHOW(exchanged, i);
        SHOW(with_helper, i);
        SHOW(calls_out, i, seventh);
        SHOW(calls_private, i);
        SHOW(tail, i - 1, labs);
        SHOW(falls, i);
        SHOW(into, i);
    }
    for (long bit = 1; bit < 0x1000; bit *= 2)
        SHOW(saved_flags, bit & 0xcd5);
    SHOW(saved_flags, 0xcd5L);

    signal(SIGALRM, tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    SHOW(spins, &left);
    printf("%lx\n", in_handler);
}
