/* Switches and computed gotos across which every register is in use, in each kind of frame. */
#include <stdio.h>

#define KEEP __attribute__((noinline))
#define VALUES                                                                                    \
    unsigned long a = s, b = s * 3, c = s * 5, d = s * 7, e = s * 9, f = s * 11, g = s * 13,      \
                  h = s * 15, i = s * 17, j = s * 19, k = s * 21
#define SUM (a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + 10 * j + 11 * k)
#define STEPS(CASE, NEXT)                                                                         \
    CASE(0): a += b ^ k; NEXT;                                                                    \
    CASE(1): b -= c * j; NEXT;                                                                    \
    CASE(2): c ^= d + i; NEXT;                                                                    \
    CASE(3): d += e >> 3; NEXT;                                                                   \
    CASE(4): e *= f | 1; NEXT;                                                                    \
    CASE(5): f += g - a; NEXT;                                                                    \
    CASE(6): g ^= h << 2; NEXT;                                                                   \
    CASE(7): h += i + b; NEXT;                                                                    \
    CASE(8): i -= j ^ c; NEXT;                                                                    \
    CASE(9): j += k * d; NEXT;                                                                    \
    CASE(10): k ^= a + e; NEXT;                                                                   \
    CASE(11): a = a * 7 + f; NEXT;
#define SWITCH(n) case n
#define LABEL(n) step##n
#define LABELS                                                                                    \
    static void *const labels[] = {&&step0, &&step1, &&step2, &&step3,  &&step4,  &&step5,  &&step6, \
                                   &&step7, &&step8, &&step9, &&step10, &&step11, &&step12, &&step13}

typedef unsigned long number;

KEEP static number twice(number n) { return 2 * n + 1; }
static number (*volatile finish)(number) = twice;

KEEP static number leaf(const char *code, number s)
{
    VALUES;
    for (;;)
        switch (*code++) {
            STEPS(SWITCH, break)
        case 12: k += 12; break;
        case 13: return SUM;
        default: __builtin_unreachable();
        }
}

KEEP static number fills_red_zone(const char *code, number s)
{
    volatile number zone[20];
    for (int n = 0; n < 20; n++)
        zone[n] = s + n;
    VALUES;
    for (;;)
        switch (*code++) {
            STEPS(SWITCH, break)
        case 12: k += zone[k % 20]; break;
        default:
            for (int n = 0; n < 20; n++)
                a = a * 3 + zone[n];
            return SUM;
        }
}

KEEP static number ends_in_tail_call(const char *code, number s)
{
    VALUES;
    for (;;)
        switch (*code++) {
            STEPS(SWITCH, break)
        case 12: k += 12; break;
        default: return finish(SUM);
        }
}

KEEP static number calls(const char *code, number s)
{
    s = finish(s);
    VALUES;
    for (;;)
        switch (*code++) {
            STEPS(SWITCH, break)
        case 12: k += 12; break;
        default: return finish(SUM) + 1;
        }
}

KEEP static number threaded(const char *code, number s)
{
    LABELS;
    VALUES;
    goto *labels[(int)*code++];
    STEPS(LABEL, goto *labels[(int)*code++])
step12:
    if (k++ & 1)
        goto step3;
    goto *labels[(int)*code++];
step13:
    return finish(SUM);
}

int main(void)
{
    char code[500];
    for (unsigned n = 0; n < sizeof code; n++)
        code[n] = (n * n / 7 + n) % 13;
    code[sizeof code - 1] = 13;
    number (*const volatile all[])(const char *, number) = {leaf, fills_red_zone, ends_in_tail_call,
                                                            calls, threaded};
    for (int n = 0; n < 5; n++)
        printf("%lx\n", all[n](code, 0x123456789abcdef + n));
    return 0;
}
