#include <string.h>

#include "scan.h"

void *memchr(const void *start, int wanted, size_t n)
{
    size_t offset = n ? scan(start, (char)wanted, 0, n) : 0;
    return offset < n ? (char *)start + offset : NULL;
}
