/* A signal that the program never sees must not start a timeout again. */
#include "cases.h"

#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/select.h>

#define MILLISECONDS 200
#define TIMESPEC (&(struct timespec){0, MILLISECONDS * 1000000})
#define TIMEVAL (&(struct timeval){0, MILLISECONDS * 1000})

enum { POLL, PPOLL, SELECT, PSELECT, SLEEP, FUTEX, SEMAPHORE, EPOLL, SIGNAL, SOCKET, WAYS };

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static int times_out(long way)
{
    sigset_t other = {0};
    struct timespec deadline;
    int ends[2];
    sigaddset(&other, SIGUSR1);
    switch (way) {
    case POLL:
        return !poll(NULL, 0, MILLISECONDS);
    case PPOLL:
        return !ppoll(NULL, 0, TIMESPEC, &other);
    case SELECT:
        return !select(0, NULL, NULL, NULL, TIMEVAL);
    case PSELECT:
        return !pselect(0, NULL, NULL, NULL, TIMESPEC, &other);
    case SLEEP:
        return !nanosleep(TIMESPEC, NULL);
    case FUTEX:
        return syscall(SYS_futex, &(int){0}, 0, 0, TIMESPEC) && errno == ETIMEDOUT;
    case SEMAPHORE:
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline = (struct timespec){deadline.tv_sec + (deadline.tv_nsec >= 700000000),
                                     (deadline.tv_nsec + 300000000) % 1000000000};
        sem_t semaphore;
        return !sem_init(&semaphore, 0, 0) && sem_timedwait(&semaphore, &deadline) && errno == ETIMEDOUT;
    case EPOLL:
        return !epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, MILLISECONDS);
    case SIGNAL:
        return syscall(SYS_rt_sigtimedwait, &other, NULL, TIMESPEC, 8) < 0 && errno == EAGAIN;
    default:
        CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
        CHECK(!setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, TIMEVAL, sizeof *TIMEVAL));
        return read(ends[0], &way, 1) < 0 && errno == EAGAIN;
    }
}

static volatile int finished;

static void *wait_once(void *way)
{
    long start = now();
    CHECK(!sigrelse(SIGWINCH));
    if (times_out((long)way))
        CHECK(now() - start >= MILLISECONDS - 10);
    else /* Linux gives these three up */
        CHECK(ON_LINUX && (long)way >= EPOLL && errno == EINTR);
    finished = 1;
    return NULL;
}

/* The first thread blocks the signal, so it is not dropped at once, and the other is woken for it. */
CASE(an_ignored_signal_does_not_restart_a_timeout)
{
    CHECK(!sighold(SIGWINCH));
    for (long way = 0; way < WAYS; way++) {
        CHECK(signal(SIGWINCH, way % 2 ? SIG_IGN : SIG_DFL) != SIG_ERR);
        finished = 0;
        pthread_t thread = in_thread(wait_once, (void *)way);
        for (int sent = 0; !finished; sent++)
            CHECK(sent < 2000 && !kill(getpid(), SIGWINCH) && !usleep(5000));
        join(thread);
    }
}
