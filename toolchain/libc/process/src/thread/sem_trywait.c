#include "named_semaphore.h"

#define sem_trywait unnamed_trywait
static int sem_trywait(sem_t *);
#include <../thread/sem_trywait.c> /* musl's: found from its src/internal */
#undef sem_trywait

int sem_trywait(sem_t *semaphore)
{
    if (!is_named(semaphore))
        return unnamed_trywait(semaphore);
    return (int)syscall(SYS_sem_wait, semaphore->__val[DESCRIPTOR], 0, 1);
}
