#include "check.h"

__asm__(".macro triple register\n lea (\\register,\\register,2),\\register\n.endm");

int main(int count, char **arguments)
{
    long pair[2] = {0x1100, 0x22}, value = count;
    (void)arguments;
    SHOW(recursive, pair);
    SHOW(repeated, pair);
    SHOW(counted, pair);
    SHOW(alternative, 0);
    SHOW(intel, pair);
    __asm__(".rept 2; triple %0; .endr" : "+r"(value));
    __asm__(".intel_syntax noprefix; add rax, 5; .att_syntax" : "+a"(value));
    printf("%lx\n", value);
}
