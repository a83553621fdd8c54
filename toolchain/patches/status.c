/*
 * Tells occlum-patch what this process has made of the folder. Each process writes one slot of a
 * file that all share, and holds a lock on it. So a slot with no lock is free, whatever it holds.
 */
#include "patches.h"

#include <errno.h>
#include <fcntl.h>

#define STATUS "/.occlum/patch-status"

enum { OUT_OF_THE_WAY = 255 };

static bool is_written, is_absent;
static int fd = -1;
static struct stat opened;
static off_t slot = -1;

/* A server may close every descriptor, and use the number again. */
static bool is_open(void)
{
    struct stat now;
    return fd >= 0 && !fstat(fd, &now) && now.st_dev == opened.st_dev &&
           now.st_ino == opened.st_ino;
}

static bool reopen(void)
{
    slot = -1;
    if ((fd = open(STATUS, O_WRONLY | O_CLOEXEC)) < 0) {
        is_absent = errno == ENOENT;
        return false;
    }
    const int high = fcntl(fd, F_DUPFD_CLOEXEC, OUT_OF_THE_WAY);
    if (high >= 0) {
        close(fd);
        fd = high;
    }
    return !stat(STATUS, &opened) && is_open(); /* by name, in case it was reused already */
}

static bool take_slot(void)
{
    struct flock lock = {.l_type = F_WRLCK, .l_len = 1};
    for (; fcntl(fd, F_SETLK, &lock); lock.l_start += REPORT_SIZE)
        if (errno != EAGAIN && errno != EACCES)
            return false;
    slot = lock.l_start;
    is_written = false;
    return true;
}

void __patch_report(const char *text, bool is_new)
{
    is_written &= !is_new;
    if (is_absent || !(is_open() || reopen()) || (slot < 0 && !take_slot()) || is_written)
        return;
    const size_t size = strlen(text) + 1;
    is_written = pwrite(fd, text, size, slot) == (ssize_t)size;
}

void __patch_report_after_fork(void)
{
    slot = -1;
}
