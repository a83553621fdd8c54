#include <stdarg.h>
#include <sys/stat.h>

#include "queue.h"

/* The first to lock an empty file with O_CREAT makes it a queue. */
static int prepare(int fd, const char *path, const struct mq_attr *wanted)
{
    struct queue queue = {.fd = fd};
    struct stat status;
    int error = __mq_lock(&queue);
    if (error)
        return error;
    if (__fstat(fd, &status)) {
        error = -errno;
    } else if (!status.st_size && !wanted) {
        error = -ENOENT;
    } else if (!status.st_size) {
        struct geometry geometry = {QUEUE_MAGIC, wanted->mq_maxmsg, wanted->mq_msgsize};
        if (__syscall(SYS_ftruncate, fd, file_size(geometry)) ||
            __syscall(SYS_pwrite64, fd, &geometry, sizeof geometry, 0) != sizeof geometry) {
            __syscall(SYS_unlink, path);
            error = -ENOSPC;
        }
    }
    __mq_unlock(&queue);
    return error;
}

static int open_queue(const char *name, int flags, mode_t mode, const struct mq_attr *wanted)
{
    char path[PATH_MAX];
    int error = __mq_path(name, path);
    if (error)
        return error;
    if ((flags & 3) == 3)
        return -EINVAL;
    /* Attributes matter only to a queue that does not exist yet. */
    int is_bad = wanted && !is_possible(wanted->mq_maxmsg, wanted->mq_msgsize);
    int kept = flags & (O_NONBLOCK | (wanted && !is_bad ? O_CREAT | O_EXCL : 0));
    int fd = (int)__sys_open(path, kept | O_RDWR | O_NOFOLLOW | O_CLOEXEC, mode & 0777);
    if (fd < 0)
        return is_bad && fd == -ENOENT ? -EINVAL : fd;
    error = is_bad && flags & O_EXCL ? -EEXIST : prepare(fd, path, is_bad ? 0 : wanted);
    if (error) {
        __mq_close(fd);
        return error;
    }
    __syscall(SYS_lseek, fd, flags & 3, SEEK_SET);
    return fd;
}

mqd_t mq_open(const char *name, int flags, ...)
{
    static const struct mq_attr usual = {.mq_maxmsg = 10, .mq_msgsize = 8192};
    const struct mq_attr *wanted = 0;
    mode_t mode = 0;
    if (flags & O_CREAT) {
        va_list rest;
        va_start(rest, flags);
        mode = va_arg(rest, mode_t);
        wanted = va_arg(rest, const struct mq_attr *);
        wanted = wanted ? wanted : &usual;
        va_end(rest);
    }
    return (mqd_t)__syscall_ret(open_queue(name, flags, mode, wanted));
}
