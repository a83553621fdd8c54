/* What signals do to calls on descriptors. */
#include "cases.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/select.h>
#include <time.h>

static volatile long ticks;
static void count_tick(int signal, siginfo_t *info, void *context) { ticks++; }

/* Without SA_RESTART, and until enough signals have come that some must have met a call. */
#define UNDER_A_TIMER for (handle(SIGALRM, count_tick, 0), tick_every(300); ticks < 400;)

CASE(a_signal_never_interrupts_a_call_on_a_regular_file)
{
    char bytes[512] = "";
    struct iovec halves[] = {{bytes, 256}, {bytes + 256, 256}};
    int zero = open("/dev/zero", O_RDWR);
    UNDER_A_TIMER {
        int fd = open("/work/file", O_RDWR | O_CREAT, 0644);
        CHECK(write(fd, bytes, 512) == 512 && writev(fd, halves, 2) == 512 && pwrite(fd, bytes, 512, 0) == 512);
        CHECK(!lseek(fd, 0, SEEK_SET) && read(fd, bytes, 512) == 512 && readv(fd, halves, 2) == 512);
        CHECK(pread(fd, bytes, 512, 0) == 512 && !ftruncate(fd, 512));
        CHECK(!fcntl(fd, F_SETLKW, &(struct flock){F_WRLCK}) && !flock(fd, LOCK_EX));
        CHECK(read(zero, bytes, 512) == 512 && write(zero, bytes, 512) == 512);
        CHECK(!close(fd));
    }
}

CASE(a_signal_never_interrupts_a_call_that_need_not_wait)
{
    int ends[6], counter = eventfd(0, 0), epoll = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    CHECK(!pipe(ends) && !pipe(ends + 2) && !socketpair(AF_UNIX, SOCK_STREAM, 0, ends + 4));
    CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, ends[2], &event));
    UNDER_A_TIMER {
        for (int i = 0; i < 6; i += 2)
            CHECK(write(ends[i + 1], "x", 1) == 1);
        CHECK(poll(&(struct pollfd){ends[2], POLLIN}, 1, -1) == 1 && epoll_wait(epoll, &event, 1, -1) == 1);
        CHECK(holds(ends[0], "x") && holds(ends[2], "x") && holds(ends[4], "x"));
        CHECK(send(ends[4], "y", 1, 0) == 1 && recv(ends[5], (char[1]){0}, 1, 0) == 1);
        CHECK(!eventfd_write(counter, 1) && !eventfd_read(counter, &(eventfd_t){0}));
    }
}

/* For test_files.py, which makes the standard output a regular file of the host. */
ROLE(print_under_a_timer)
{
    long lines = 0;
    UNDER_A_TIMER
        CHECK(printf("%ld\n", lines++) > 0 && !fflush(stdout));
    tick_every(0);
    CHECK(printf("end\n") > 0);
}

/* ---- Timeouts ---------------------------------------------------------------------------------- */

enum { POLL, PPOLL, SELECT, PSELECT, EPOLL, READ, RECEIVE, WRITE, SEND, ACCEPT, WAYS };
enum { SHORT = 200, TICK = 10 }; /* milliseconds */

static long milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Waits for what never comes. Returns 0 once the time is up, and else an errno. */
static int time_out(int way, long timeout)
{
    struct timeval limit = {timeout / 1000, timeout % 1000 * 1000};
    const struct timespec exact = {limit.tv_sec, limit.tv_usec * 1000};
    char bytes[PAGE] = "";
    int ends[2], epoll = epoll_create1(0);
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    int fd = way == ACCEPT ? socket(AF_UNIX, SOCK_STREAM, 0) : ends[0];
    if (way == ACCEPT)
        CHECK(!bind(fd, (void *)&(struct sockaddr_un){AF_UNIX, "/work/listener"}, 20) && !listen(fd, 1));
    while ((way == WRITE || way == SEND) && send(fd, bytes, PAGE, MSG_DONTWAIT) > 0) {}
    CHECK(!setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit));
    CHECK(!setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit));
    struct pollfd entry = {fd, POLLIN};
    fd_set set = {0};
    FD_SET(fd, &set);

    long start = milliseconds();
    long result = way == POLL      ? poll(&entry, 1, timeout)
                  : way == PPOLL   ? ppoll(&entry, 1, &exact, NULL)
                  : way == SELECT  ? select(fd + 1, &set, NULL, NULL, &limit)
                  : way == PSELECT ? pselect(fd + 1, &set, NULL, NULL, &exact, NULL)
                  : way == EPOLL   ? epoll_wait(epoll, &(struct epoll_event){0}, 1, timeout)
                  : way == READ    ? read(fd, bytes, 1)
                  : way == RECEIVE ? recv(fd, bytes, 1, 0)
                  : way == WRITE   ? write(fd, bytes, 1)
                  : way == SEND    ? send(fd, bytes, 1, 0)
                                   : accept(fd, NULL, NULL);
    if (result < 0 && (way < READ || errno != EAGAIN))
        return errno;
    CHECK(result <= 0 && milliseconds() - start >= timeout - TICK); /* Linux counts in its own ticks */
    return 0;
}

static void mask_alarm(int how)
{
    sigset_t set = {0};
    sigaddset(&set, SIGALRM);
    CHECK(!pthread_sigmask(how, &set, NULL));
}

static void *time_out_unmasked(void *way)
{
    mask_alarm(SIG_UNBLOCK);
    return (void *)(long)time_out((long)way, SHORT);
}

/* The first thread blocks the signal, so it is not dropped at once, and wakes the one that waits. */
ROLE(time_out_under_an_ignored_signal)
{
    void *error;
    long way = unhex(argument);
    CHECK(signal(SIGALRM, SIG_IGN) != SIG_ERR);
    mask_alarm(SIG_BLOCK);
    tick_every(TICK * 1000);
    pthread_t waiter = in_thread(time_out_unmasked, (void *)way);
    CHECK(!pthread_timedjoin_np(waiter, &error, &(struct timespec){time(NULL) + 60}));
    CHECK(!error || (ON_LINUX && way >= EPOLL && (long)error == EINTR));
}

ROLE(time_out_under_a_handler)
{
    handle(SIGALRM, count_tick, SA_RESTART);
    tick_every(TICK * 1000);
    CHECK(time_out(unhex(argument), 60000) == EINTR);
}

static void in_every_way(const char *role)
{
    pid_t children[WAYS];
    for (int way = 0; way < WAYS; way++)
        children[way] = start(role, hex(way));
    for (int way = 0; way < WAYS; way++)
        CHECK(!finish(children[way]) || !dprintf(2, "way %d\n", way));
}

CASE(an_ignored_signal_does_not_start_a_timeout_again) { in_every_way("time_out_under_an_ignored_signal"); }
CASE(a_handler_ends_a_wait_with_a_timeout_even_with_sa_restart) { in_every_way("time_out_under_a_handler"); }
