#include <occlum.h>

#include "syscall.h"

enum { SYS_sa_alloc = 1030, SYS_sa_free };

weak hidden const char __occlum_vault = 1; /* the link then asks for a vault, in the note */

void *sa_alloc(size_t length, int need_ro, long *offset)
{
    long block = syscall(SYS_sa_alloc, 0, length, need_ro != 0);
    if (block < 0)
        return NULL;
    if (offset)
        *offset = 0;
    return (void *)block;
}

int sa_free(void *block, size_t length)
{
    return syscall(SYS_sa_free, block, length) == 0;
}
