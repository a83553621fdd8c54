#include <errno.h>
#include <stdlib.h>

#include "../spare.h"
#include <../malloc/mallocng/meta.h>

/* What it maps as inaccessible is for its own records, which it keeps apart from the heap. */
#undef mmap
#define mmap(at, size, protection, ...)                                                            \
    ((protection) == PROT_NONE ? __mmap(at, size, protection, __VA_ARGS__) : __spare_map(size))
#define mprotect __mprotect
#define munmap __spare_unmap
#include <../malloc/mallocng/malloc.c>
