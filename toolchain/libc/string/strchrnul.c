#include <string.h>

#include "scan.h"

char *__strchrnul(const char *text, int wanted)
{
    return (char *)text + scan(text, (char)wanted, 1, SIZE_MAX);
}

weak_alias(__strchrnul, strchrnul);
