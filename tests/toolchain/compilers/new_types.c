/* What gcc 12 lacks: _BitInt, __bf16, and data that gcc writes in base 64. */
#include <stdio.h>

static volatile _BitInt(400) big = -12345678901234567890123456789012345678901234567890wb;
static volatile unsigned _BitInt(200) small = 98765432109876543210987654321uwb;
static volatile __bf16 brain = 3.14159;

#define TEN(x) x x x x x x x x x x
const char bytes[] = TEN(TEN("\x80\xff\x01\x02" "0\xa5\x22\x5c"));

static void show(_BitInt(400) n)
{
    for (int shift = 384; shift >= 0; shift -= 64)
        printf("%lx.", (unsigned long)(n >> shift));
    putchar('\n');
}

int main(void)
{
    show(big * small);
    show(big / small);
    show(big % small);
    show((_BitInt(400))(double)big);
    show((_BitInt(400))((long double)small * 1e20L));
    printf("%a %a %a\n", (double)(float)small, (double)(__bf16)small, (double)(_Float128)big);
    brain = brain * brain + (__bf16)(double)small;
    printf("%a\n", (double)brain);
    return fwrite(bytes, sizeof bytes, 1, stdout) != 1;
}
