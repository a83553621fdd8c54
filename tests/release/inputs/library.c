/* Crosses the line between objects in each way that the toolchain has a convention for. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

_Thread_local int calls;
static int early;

__attribute__((constructor)) static void first(void) { early = 5; }

int apply(int (*function)(int), int value)
{
    calls++;
    return function(value) + early;
}

static int negate(int value) { return -value; }

int (*pointer(void))(int) { return negate; }

double total(int count, ...)
{
    va_list list;
    va_start(list, count);
    double sum = 0;
    while (count--)
        sum += va_arg(list, double);
    va_end(list);
    return sum;
}

void leave(jmp_buf where) { longjmp(where, 3); }

static int order(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

void sort(int *values, int count) { qsort(values, count, sizeof *values, order); }

int choose(int which, int value)
{
    switch (which) { /* long enough for a jump table */
#define ARM(n) case n: return value / (n + 2) + (value ^ n);
        ARM(0) ARM(1) ARM(2) ARM(3) ARM(4) ARM(5) ARM(6) ARM(7)
        ARM(8) ARM(9) ARM(10) ARM(11) ARM(12) ARM(13) ARM(14)
    }
    return 0;
}
