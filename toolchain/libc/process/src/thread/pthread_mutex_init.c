/* No thread has a real-time priority to lend, so a mutex that inherits it is an ordinary one. */
#include "pthread_impl.h"

enum { INHERITS = 8 }; /* musl's bit */

int pthread_mutex_init(pthread_mutex_t *restrict mutex, const pthread_mutexattr_t *restrict kind)
{
    *mutex = (pthread_mutex_t){0};
    if (kind)
        mutex->_m_type = kind->__attr & ~INHERITS;
    return 0;
}
