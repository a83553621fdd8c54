/* Opening and closing named semaphores. */
#include <fcntl.h>
#include <occlum.h>
#include <stdarg.h>
#include <stdlib.h>

#include "lock.h"
#include "named_semaphore.h"

/* POSIX has every open of one semaphore return the same address. So does its descriptor. */
static struct handle {
    sem_t semaphore;
    unsigned long opens;
    struct handle *next;
} *handles;
static volatile int lock[1];
volatile int *const __sem_open_lockptr = lock;

static struct handle *handle_for(int fd)
{
    struct handle *handle = handles;
    while (handle && handle->semaphore.__val[DESCRIPTOR] != fd)
        handle = handle->next;
    if (!handle && (handle = __libc_malloc(sizeof *handle))) {
        *handle = (struct handle){{{[SHARING] = NAMED, [DESCRIPTOR] = fd}}, 0, handles};
        handles = handle;
    }
    if (handle)
        handle->opens++;
    else
        __syscall(SYS_close, fd);
    return handle;
}

/* The mode is ignored: the access list decides. */
sem_t *sem_open(const char *name, int flags, ...)
{
    unsigned value = 0;
    if (flags & O_CREAT) {
        va_list rest;
        va_start(rest, flags);
        (void)va_arg(rest, mode_t);
        value = va_arg(rest, unsigned);
        va_end(rest);
    }
    LOCK(lock);
    int fd = (int)syscall(SYS_sem_open, without_slashes(name), flags, value);
    struct handle *handle = fd < 0 ? NULL : handle_for(fd);
    UNLOCK(lock);
    return handle ? &handle->semaphore : SEM_FAILED;
}

int sem_close(sem_t *semaphore)
{
    LOCK(lock);
    struct handle **link = &handles;
    while (*link && &(*link)->semaphore != semaphore)
        link = &(*link)->next;
    struct handle *handle = *link;
    int error = handle ? 0 : -EINVAL;
    if (handle && --handle->opens == 0) {
        *link = handle->next;
        __syscall(SYS_close, semaphore->__val[DESCRIPTOR]);
        __libc_free(handle);
    }
    UNLOCK(lock);
    return (int)__syscall_ret(error);
}

int occlum_sem_allow(sem_t *semaphore, const unsigned char key_id[32])
{
    return (int)syscall(SYS_sem_allow, is_named(semaphore) ? semaphore->__val[DESCRIPTOR] : -1,
                        key_id);
}

int occlum_shm_allow(int fd, const unsigned char key_id[32])
{
    return (int)syscall(SYS_sem_allow, fd, key_id);
}
