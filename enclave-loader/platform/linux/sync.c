/* Mutexes, conditions and futexes. */
#include "platform/linux/linux.h"

#include <assert.h>
#include <linux/futex.h>
#include <pthread.h>

/* glibc's initialisers for both are all zeros. */
static_assert(sizeof(struct mutex) >= sizeof(pthread_mutex_t), "room for a mutex");
static_assert(sizeof(struct condition) >= sizeof(pthread_cond_t), "room for a condition");

void mutex_lock(struct mutex *mutex)
{
    pthread_mutex_lock((pthread_mutex_t *)mutex);
}

void mutex_unlock(struct mutex *mutex)
{
    pthread_mutex_unlock((pthread_mutex_t *)mutex);
}

void condition_wait(struct condition *condition, struct mutex *mutex, int64_t deadline)
{
    struct timespec time;
    if (host_timespec(&time, deadline))
        pthread_cond_clockwait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex,
                               CLOCK_MONOTONIC, &time);
    else
        pthread_cond_wait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex);
}

void condition_notify(struct condition *condition)
{
    pthread_cond_broadcast((pthread_cond_t *)condition);
}

static int operation(int command, struct futex futex)
{
    return futex.shared ? command : command | FUTEX_PRIVATE_FLAG;
}

int platform_futex_wait(const struct cpu *cpu, struct futex futex, uint32_t value, uint32_t bits,
                        int clock, int64_t deadline)
{
    struct timespec time;
    int command = FUTEX_WAIT_BITSET | (clock == CLOCK_REALTIME ? FUTEX_CLOCK_REALTIME : 0);
    return (int)host_block(cpu, SYS_futex, (long)futex.word, operation(command, futex), value,
                           (long)host_timespec(&time, deadline), 0, bits);
}

int platform_futex_wake(struct futex futex, int count, uint32_t bits)
{
    return (int)host(syscall(SYS_futex, futex.word, operation(FUTEX_WAKE_BITSET, futex), count,
                             NULL, NULL, bits));
}

int platform_futex_requeue(struct futex futex, const uint32_t *value, int woken, void *to,
                           int moved)
{
    int command = value ? FUTEX_CMP_REQUEUE : FUTEX_REQUEUE;
    return (int)host(syscall(SYS_futex, futex.word, operation(command, futex), woken, (long)moved,
                             to, value ? *value : 0));
}
