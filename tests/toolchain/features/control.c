/* Every way of passing control: switches, computed goto, setjmp, nested functions, weak symbols. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define KEEP __attribute__((noipa))

extern int absent(void) __attribute__((weak));

KEEP static int interpret(const unsigned char *code)
{
    static const void *const steps[] = {&&add, &&twice, &&stop};
    int total = 0;
    goto *steps[*code++];
add:
    total += *code++;
    goto *steps[*code++];
twice:
    total *= 2;
    goto *steps[*code++];
stop:
    return total;
}

/* gcc likes to compare `b` before the jump, as every case does so. */
KEEP static int choose(int a, int b)
{
    switch (a) {
    case 0: return b > 5 ? puts("a") : 1;
    case 1: return b > 5 ? puts("bb") : 2;
    case 2: return b > 5 ? printf("%d\n", b) : 3;
    case 3: return b > 5 ? putchar('\n') : 4;
    case 4: return b > 5 ? printf("%x\n", b) : 5;
    case 5: return b > 5 ? printf("%o\n", b) : 6;
    default: __builtin_unreachable();
    }
}

static jmp_buf place;
static void *builtin_place[5];

KEEP static void dive(int depth)
{
    volatile char room[3000] = {0};
    if (depth)
        dive(depth - 1);
    else
        longjmp(place, 7 + room[0]);
    room[1] = 1;
}

KEEP static void leap(void) { __builtin_longjmp(builtin_place, 1); }

KEEP static double total(int count, ...)
{
    va_list list;
    va_start(list, count);
    double sum = 0;
    while (count--)
        sum += va_arg(list, double);
    va_end(list);
    return sum;
}

KEEP static int even(int n);
KEEP static int odd(int n) { return n ? even(n - 1) : 0; }
KEEP static int even(int n) { return n ? odd(n - 1) : 1; }
KEEP static int forward(int (*function)(int), int n) { return function(n); }

KEEP static int escape(int n)
{
    __label__ out;
    KEEP void inner(int m)
    {
        if (m == n)
            goto out;
        inner(m + 1);
    }
    inner(0);
    return -1;
out:
    return n;
}

KEEP static int by_asm_goto(int n)
{
    __asm__ goto("test %0,%0; jz %l1" : : "r"(n) : "cc" : zero);
    return 1;
zero:
    return 0;
}

__attribute__((constructor)) static void first(void) { puts("first"); }
__attribute__((destructor)) static void last(void) { puts("last"); }

int main(void)
{
    printf("%d\n", interpret((const unsigned char[]){0, 20, 1, 0, 2, 2}));
    for (int a = 0; a < 6; a++)
        printf("%d %d\n", choose(a, 1), choose(a, 9) >= 0);
    switch (setjmp(place)) {
    case 0:
        dive(5);
        break;
    case 7:
        puts("back");
    }
    if (__builtin_setjmp(builtin_place))
        puts("leapt");
    else
        leap();
    double (*volatile variadic)(int, ...) = total;
    printf("%g %d %d %d\n", variadic(3, 1.5, 2.5, 4.0), even(10), forward(odd, 7), escape(4));
    printf("%d %d%d\n", absent ? absent() : -1, by_asm_goto(0), by_asm_goto(3));
    return 0;
}
