/* An mremap that gets malloc's spare pages out of its way. The runtime has no MREMAP_FIXED. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/mman.h>

#include "../malloc/spare.h"
#include "syscall.h"

void *__mremap(void *start, size_t old_size, size_t size, int flags, ...)
{
    long result;
    do
        result = __syscall(SYS_mremap, start, old_size, size, flags, 0);
    while (result == -ENOMEM && __spare_release());
    return (void *)__syscall_ret(result);
}
weak_alias(__mremap, mremap);
