/* A named semaphore's sem_t holds only a descriptor. The runtime has the count. */
#include <errno.h>
#include <limits.h>
#include <semaphore.h>

#include "pthread_impl.h"

enum {
    SYS_sem_open = 1001,
    SYS_sem_unlink,
    SYS_sem_post,
    SYS_sem_wait,
    SYS_sem_getvalue,
    SYS_sem_allow
};

/* The words of a sem_t. sem_init sets the first three, and SHARING only to 0 or FUTEX_PRIVATE. */
enum { COUNT, WAITERS, SHARING, DESCRIPTOR };
#define NAMED (-1)

static inline int is_named(const sem_t *semaphore)
{
    return semaphore->__val[SHARING] == NAMED;
}

static inline const char *without_slashes(const char *name)
{
    while (*name == '/')
        name++;
    return name;
}
