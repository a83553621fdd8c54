#include <string.h>

#include "scan.h"

size_t strlen(const char *text)
{
    return scan(text, 0, 0, SIZE_MAX);
}
