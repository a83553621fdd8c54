#include "check.h"

extern const short shared_table[];

int main(void)
{
    long pair[2] = {0x1100, 0x22};
    SHOW(all_bytes, pair);
    SHOW(prefixes, pair);
    SHOW(wide, pair);
    SHOW(computed, 3L, 4L);
    SHOW(tables, 0);
    for (long i = 0; i < 3; i++)
        SHOW(jump_table, i);
    SHOW(pointers, 2L);
    SHOW(started, 0);
    __asm__(".byte 0x48,0xff,0x07; jmp 1f; 2: .quad 0x300; 1: mov 2b(%%rip),%1"
            : "+m"(pair[0]), "=r"(pair[1])
            : "D"(pair));
    printf("%lx %lx %x\n", pair[0], pair[1], shared_table[1]);
}
