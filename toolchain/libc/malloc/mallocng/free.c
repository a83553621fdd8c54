#define _BSD_SOURCE
#include <stdlib.h>

#include "../spare.h"
#include <../malloc/mallocng/meta.h>

#define munmap __spare_unmap
#include <../malloc/mallocng/free.c>
