#include "named_semaphore.h"

int sem_getvalue(sem_t *restrict semaphore, int *restrict value)
{
    long count = is_named(semaphore) ? syscall(SYS_sem_getvalue, semaphore->__val[DESCRIPTOR])
                                     : semaphore->__val[COUNT] & SEM_VALUE_MAX;
    if (count < 0)
        return -1;
    *value = (int)count;
    return 0;
}
