/* For LD_PRELOAD: the calls of mremap from number $FIRST to number $LAST fail. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>

long syscall(long number, long a, long b, long c, long d, long e, long f)
{
    static atomic_int moves;
    if (number == SYS_mremap && ++moves >= atoi(getenv("FIRST")) && moves <= atoi(getenv("LAST")))
        return errno = ENOMEM, -1;
    return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(number, a, b, c, d, e, f);
}
