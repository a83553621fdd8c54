#include "named_semaphore.h"

int sem_unlink(const char *name)
{
    return (int)syscall(SYS_sem_unlink, without_slashes(name));
}
