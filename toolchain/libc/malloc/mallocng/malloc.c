#include "../pool.h"

#include <../malloc/mallocng/malloc.c>
