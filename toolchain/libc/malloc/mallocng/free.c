#include "../pool.h"

#include <../malloc/mallocng/free.c>
