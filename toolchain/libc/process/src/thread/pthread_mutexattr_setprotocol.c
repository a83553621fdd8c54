/* It needs no futexes that inherit priority: see pthread_mutex_init.c. */
#include "pthread_impl.h"

enum { INHERITS = 8 }; /* musl's bit */

int pthread_mutexattr_setprotocol(pthread_mutexattr_t *kind, int protocol)
{
    if (protocol != PTHREAD_PRIO_NONE && protocol != PTHREAD_PRIO_INHERIT)
        return protocol == PTHREAD_PRIO_PROTECT ? ENOTSUP : EINVAL;
    kind->__attr = (kind->__attr & ~INHERITS) | (protocol == PTHREAD_PRIO_INHERIT ? INHERITS : 0);
    return 0;
}
