/* The library's descriptors are high, are closed by exec, and look closed to `close`. */
#include "store.h"

#include <fcntl.h>
#include <sys/resource.h>

enum { MOST = 1 << 16 };

static volatile uint64_t kept[MOST / 64];
static volatile unsigned highest;

static bool is_kept(unsigned fd) { return fd < MOST && kept[fd / 64] >> fd % 64 & 1; }

int store_keep_descriptor(int fd)
{
    struct rlimit limit = {0};
    long copy = -EMFILE;
    __syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, 0, &limit);
    uint64_t end = least(limit.rlim_cur, MOST);
    for (uint64_t room = 32; copy == -EMFILE && room < 2 * end; room *= 2)
        copy = __syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, room + 3 < end ? end - room : 3);
    if (copy >= MOST) {
        __syscall(SYS_close, copy);
        return -EMFILE;
    }
    if (copy >= 0) {
        kept[copy / 64] |= UINT64_C(1) << copy % 64;
        highest = copy > highest ? (unsigned)copy : highest;
    }
    return (int)copy;
}

void store_close(int fd)
{
    kept[fd / 64] &= ~(UINT64_C(1) << fd % 64);
    __syscall(SYS_close, fd);
}

static long close_others(unsigned first, unsigned last, long flags)
{
    long result = 0;
    store_enter();
    for (unsigned fd = first; fd <= least(last, highest) && !result; fd++)
        if (is_kept(fd)) {
            result = first < fd ? __syscall(SYS_close_range, first, fd - 1, flags) : 0;
            first = fd + 1;
        }
    if (first <= last && !result)
        result = __syscall(SYS_close_range, first, last, flags);
    store_leave();
    return result;
}

bool __store_guard_descriptors(long number, const long *a, long *result)
{
    if ((number == SYS_close || number == SYS_fcntl) && is_kept((unsigned)a[0]))
        *result = -EBADF;
    else if ((number == SYS_dup2 || number == SYS_dup3) && is_kept((unsigned)a[1]))
        *result = -EBUSY;
    else if (number == SYS_close_range && (unsigned)a[0] <= (unsigned)a[1])
        *result = close_others((unsigned)a[0], (unsigned)a[1], a[2]);
    else
        return false;
    return true;
}
