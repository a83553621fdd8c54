#include <string.h>

#include "blocks.h"

void *memmove(void *to, const void *from, size_t n)
{
    if (n <= 64) {
        copy_short(to, from, n);
    } else if ((uintptr_t)to - (uintptr_t)from >= n) {
        copy_upward(to, from, n);
    } else {
        block first = AT(block, from, 0), second = AT(block, from, 16);
        for (; n > 32; n -= 32)
            copy_32((char *)to + n - 32, (const char *)from + n - 32);
        AT(block, to, 0) = first;
        AT(block, to, 16) = second;
    }
    return to;
}
