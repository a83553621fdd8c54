/* Replaces each function of program.c's first part by one that breaks what could be assumed. */
#include <occlum/patch.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

struct triple {
    long a, b, c;
};

extern int never_written, never_read, global_count, constructed;
extern _Thread_local int per_thread;
int helper(int), plain(int);

int old_recursion(int) OCCLUM_ORIGINAL(by_recursion);
int old_loop(volatile int *) OCCLUM_ORIGINAL(by_loop);
int old_hand(int) OCCLUM_ORIGINAL(by_hand);
int old_left(void) OCCLUM_ORIGINAL(left);
struct triple old_memory(struct triple) OCCLUM_ORIGINAL(by_memory);
double old_variadic(int, ...) OCCLUM_ORIGINAL(by_variadic);
double old_registers(long, long, long, long, long, long, long, double, double, double, double,
                     double, double, double, double, double) OCCLUM_ORIGINAL(by_registers);

__attribute__((constructor)) static void construct(void)
{
    constructed += old_left();
    never_written++;
    per_thread++;
}

int left(void) { return 8; }
int marked(void) { return helper(never_read); }
int by_constant(void) { return left() == 8 ? 2 : left(); }
int by_unused(int used, int unused) { return used + unused; }
int by_twin(void) { return 4; }
int by_recursion(int n) { return n ? old_recursion(n) : 2; }
int by_loop(volatile int *n) { return old_loop(n) + 1; }
int by_hand(int x) { return old_hand(x) + 1; }
int by_jumping(jmp_buf *back) { longjmp(*back, 1); }
struct triple by_memory(struct triple t) { return old_memory((struct triple){t.c, t.b, t.a}); }

/* It needs an aligned stack, and changes every register that it may. */
void by_doing_nothing(void)
{
    _Alignas(16) char text[64];
    char *volatile at = text;
    if ((uintptr_t)at % 16 || snprintf(text, sizeof text, "%g %d", 0.5, 1) != 5)
        abort();
    global_count += 3;
}

double by_registers(long a, long b, long c, long d, long e, long f, long g, double h, double i,
                    double j, double k, double l, double m, double n, double o, double p)
{
    return -old_registers(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p);
}

double by_variadic(int count, ...)
{
    va_list list;
    va_start(list, count);
    const int whole = va_arg(list, int);
    const double part = va_arg(list, double);
    va_end(list);
    return old_variadic(1, whole, part);
}
