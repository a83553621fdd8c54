#include "named_semaphore.h"

#define sem_post unnamed_post
static int sem_post(sem_t *);
#include <../thread/sem_post.c> /* musl's: found from its src/internal */
#undef sem_post

int sem_post(sem_t *semaphore)
{
    if (!is_named(semaphore))
        return unnamed_post(semaphore);
    return (int)syscall(SYS_sem_post, semaphore->__val[DESCRIPTOR]);
}
