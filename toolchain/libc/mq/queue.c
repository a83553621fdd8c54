/* Finding, mapping, locking and waiting for a message queue. */
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "queue.h"

#define FOLDER "/dev/shm/"
#define PREFIX "mq."

int __mq_path(const char *name, char path[static PATH_MAX])
{
    name += *name == '/';
    if (!*name)
        return -ENOENT;
    if (strlen(name) > NAME_MAX - strlen(PREFIX))
        return -ENAMETOOLONG;
    if (strchr(name, '/') || !strcmp(name, ".") || !strcmp(name, ".."))
        return -EACCES;
    strcat(strcpy(path, FOLDER PREFIX), name);
    return 0;
}

int __mq_map(struct queue *queue, int fd)
{
    struct geometry geometry;
    struct stat status;
    if (__syscall(SYS_pread64, fd, &geometry, sizeof geometry, 0) != sizeof geometry ||
        geometry.magic != QUEUE_MAGIC || !is_possible(geometry.slots, geometry.message_size) ||
        __fstat(fd, &status) || (size_t)status.st_size != file_size(geometry))
        return -EBADF;
    void *shared = __mmap(0, file_size(geometry), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        return -errno;
    *queue = (struct queue){fd, (int)__syscall(SYS_lseek, fd, 0, SEEK_CUR), geometry, shared};
    return 0;
}

void __mq_unmap(void *argument)
{
    struct queue *queue = argument;
    __munmap(queue->shared, file_size(queue->geometry));
}

/*
 * A record lock keeps out other processes, and this keeps out other threads. It holds the ID of the
 * process, so that a child can tell a lock that it inherited.
 */
static volatile int holder;

static void exclude_threads(sigset_t *mask)
{
    __block_app_sigs(mask);
    int self = (int)__syscall(SYS_getpid);
    while (a_swap(&holder, self) == self)
        __futexwait(&holder, self, 1);
}

static void admit_threads(sigset_t *mask)
{
    a_store(&holder, 0);
    __wake(&holder, 1, 1);
    __restore_sigs(mask);
}

static int set_lock(int fd, short type)
{
    struct flock lock = {.l_type = type, .l_len = 1};
    int error;
    do
        error = (int)__syscall(SYS_fcntl, fd, F_SETLKW, &lock);
    while (error == -EINTR || error == -EDEADLK); /* the holder is waiting for nothing */
    return error;
}

int __mq_lock(struct queue *queue)
{
    exclude_threads(&queue->mask);
    int error = set_lock(queue->fd, F_WRLCK);
    if (error)
        admit_threads(&queue->mask);
    return error;
}

void __mq_unlock(struct queue *queue)
{
    set_lock(queue->fd, F_UNLCK);
    admit_threads(&queue->mask);
}

/* To close any descriptor of a file drops the process's locks, which another thread may be using. */
int __mq_close(int fd)
{
    sigset_t mask;
    exclude_threads(&mask);
    int error = (int)__syscall(SYS_close, fd);
    admit_threads(&mask);
    return error;
}

long __mq_count(const struct queue *queue)
{
    long count = 0;
    for (size_t i = 0; i < queue->geometry.slots; i++)
        count += slot_at(queue, i)->turn != 0;
    return count;
}

int __mq_wake(volatile int *futex)
{
    a_inc(futex);
    return (int)__syscall(SYS_futex, futex, FUTEX_WAKE, INT_MAX);
}

static long repeat(struct queue *queue, long (*attempt)(struct queue *, void *), void *argument,
                   volatile int *futex, const struct timespec *deadline)
{
    if (deadline && (deadline->tv_sec < 0 || (unsigned long)deadline->tv_nsec >= 1000000000))
        return -EINVAL;
    __pthread_testcancel();
    for (;;) {
        long result = __mq_lock(queue);
        if (result)
            return result;
        int seen = *futex;
        result = attempt(queue, argument);
        __mq_unlock(queue);
        if (result != -EAGAIN || __syscall(SYS_fcntl, queue->fd, F_GETFL) & O_NONBLOCK)
            return result;
        int error = __timedwait_cp(futex, seen, CLOCK_REALTIME, deadline, 0);
        if (error)
            return -error;
    }
}

long __mq_until_done(struct queue *queue, long (*attempt)(struct queue *, void *), void *argument,
                     volatile int *futex, const struct timespec *deadline)
{
    long result;
    pthread_cleanup_push(__mq_unmap, queue);
    result = repeat(queue, attempt, argument, futex, deadline);
    pthread_cleanup_pop(0);
    return result;
}
