#include "named_semaphore.h"

#define sem_timedwait unnamed_timedwait
static int sem_timedwait(sem_t *restrict, const struct timespec *restrict);
#include <../thread/sem_timedwait.c> /* musl's: found from its src/internal */
#undef sem_timedwait

int sem_timedwait(sem_t *restrict semaphore, const struct timespec *restrict deadline)
{
    if (!is_named(semaphore))
        return unnamed_timedwait(semaphore, deadline);
    return (int)syscall_cp(SYS_sem_wait, semaphore->__val[DESCRIPTOR], deadline, 0);
}
