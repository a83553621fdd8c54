#include "../pool.h"

#include <../malloc/mallocng/realloc.c>
