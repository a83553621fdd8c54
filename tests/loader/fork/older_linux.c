/* Preloaded into occlum-load, this takes away what $LACK names, and says once that it was missed. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int refuse(int error)
{
    static _Atomic int times;
    if (!times++ && write(2, "refused\n", 8) != 8)
        abort();
    errno = error;
    return -1;
}

int ioctl(int file, unsigned long request, void *argument)
{
    return (request & 0xffff) == ('f' << 8 | 16) ? refuse(ENOTTY)
                                                 : (int)syscall(SYS_ioctl, file, request, argument);
}

int open(const char *path, int flags, unsigned mode)
{
    return !strcmp(getenv("LACK"), "PAGEMAP") && !strcmp(path, "/proc/self/pagemap")
               ? refuse(EACCES)
               : (int)syscall(SYS_open, path, flags, mode);
}
