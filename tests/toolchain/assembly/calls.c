#include "check.h"

int main(int count, char **arguments)
{
    long word = 0x3000;
    (void)arguments;
    for (long i = 0; i < 4; i++) {
        SHOW(keeps, i, &word);
        SHOW(flag_result, i);
        SHOW(many_sites, i);
        SHOW(nested, i);
        SHOW(both_ways, i);
        SHOW(recursion, 2 * i);
        SHOW(twice, i);
        SHOW(computed, i);
    }
    SHOW(both_ways_end, 0);
    register long kept __asm__("r11") = count;
    __asm__("jmp 2f; 1: add $16,%0; ret; 2: call 1b; call 1b" : "+r"(kept));
    printf("%lx\n", kept);
}
