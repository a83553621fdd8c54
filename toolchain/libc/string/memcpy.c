#include <string.h>

#include "blocks.h"

/* gcc calls this to assign a structure to itself, so the two pointers may be equal. */
void *memcpy(void *restrict to, const void *restrict from, size_t n)
{
    if (n <= 64) {
        copy_short(to, from, n);
    } else if (n < REP_THRESHOLD) {
        copy_upward(to, from, n);
    } else {
        void *next = to;
        __asm__ volatile("rep movsb" : "+D"(next), "+S"(from), "+c"(n) : : "memory");
    }
    return to;
}
