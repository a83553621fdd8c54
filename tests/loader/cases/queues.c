/* Queued signals, signalfd, and CPU-time clocks and timers. */
#include "cases.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

static sigset_t held;

static void hold(int signal)
{
    CHECK(!sigaddset(&held, signal) && !sigprocmask(SIG_BLOCK, &held, NULL));
}

static int queue(int signal, int value)
{
    return sigqueue(getpid(), signal, (union sigval){.sival_int = value});
}

static int take(siginfo_t *info)
{
    return sigtimedwait(&held, info, &(struct timespec){0});
}

CASE(real_time_signals_queue_in_order)
{
    siginfo_t info;
    hold(SIGRTMIN), hold(SIGRTMAX), hold(SIGUSR1);
    for (int i = 0; i < 5; i++)
        CHECK(!queue(SIGRTMAX, i) && !queue(SIGRTMIN, i) && !queue(SIGUSR1, i));
    CHECK(take(&info) == SIGUSR1 && info.si_value.sival_int == 0);
    for (int i = 0; i < 10; i++) {
        CHECK(take(&info) == (i < 5 ? SIGRTMIN : SIGRTMAX) && info.si_value.sival_int == i % 5);
        CHECK(info.si_code == SI_QUEUE && info.si_pid == getpid() && info.si_uid == getuid());
    }
    CHECK(!queue(SIGRTMIN, 0) && !queue(SIGRTMIN, 1) && signal(SIGRTMIN, SIG_IGN) == SIG_DFL);
    FAILS(take(&info), EAGAIN);
}

SANDBOX_CASE(the_queue_of_signals_is_bounded, "Linux's bound is for the user, and large")
{
    struct rlimit limit;
    hold(SIGRTMIN);
    for (int round = 0; round < 2; round++) {
        rlim_t count = 0;
        while (!queue(SIGRTMIN, 0))
            count++;
        CHECK(errno == EAGAIN && !getrlimit(RLIMIT_SIGPENDING, &limit) && count == limit.rlim_cur + 1);
        CHECK(!kill(getpid(), SIGRTMIN));
        while (!round && take(NULL) > 0) {} /* the second round's are left for its end to free */
    }
}

ROLE(fill_the_parents_queue)
{
    while (!sigqueue(getppid(), SIGRTMIN, (union sigval){0})) {}
    CHECK(errno == EAGAIN);
}

ROLE(be_killed_behind_a_full_queue)
{
    hold(SIGRTMIN);
    CHECK(!run("fill_the_parents_queue", NULL) && !kill(getpid(), SIGRTMIN));
    sigprocmask(SIG_UNBLOCK, &held, NULL);
}

SANDBOX_CASE(a_queue_of_harmless_signals_does_not_disarm_kill, "Linux has no harmless ones")
{
    CHECK(run("be_killed_behind_a_full_queue", NULL) == -SIGRTMIN);
}

static void *resist(void *barrier)
{
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){-1}, NULL, 8);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    pthread_barrier_wait(barrier), pthread_barrier_wait(barrier);
    return NULL;
}

CASE(a_thread_can_be_cancelled_again_and_again)
{
    pthread_barrier_t barrier;
    CHECK(!pthread_barrier_init(&barrier, NULL, 2));
    pthread_t thread = in_thread(resist, &barrier);
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < 1100; i++)
        CHECK(!pthread_cancel(thread));
    pthread_barrier_wait(&barrier);
    CHECK(!join(thread));
}

static int is_readable(int fd) { return poll(&(struct pollfd){fd, POLLIN}, 1, 0); }

CASE(a_signalfd_gives_the_signals_of_its_set)
{
    struct signalfd_siginfo got[3];
    hold(SIGRTMIN);
    int fd = signalfd(-1, &held, SFD_NONBLOCK), epoll = epoll_create1(0);
    hold(SIGCHLD);
    CHECK(!epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN}) && !is_readable(fd));
    FAILS(read(fd, got, sizeof got), EAGAIN);
    CHECK(!queue(SIGRTMIN, 4) && !queue(SIGRTMIN, 5) && is_readable(fd));
    FAILS(read(fd, got, sizeof *got - 1), EINVAL);
    CHECK(read(fd, got, sizeof got) == 2 * sizeof *got && !is_readable(fd));
    CHECK(got[0].ssi_int == 4 && got[1].ssi_int == 5 && got[1].ssi_pid == (unsigned)getpid());

    pid_t pid = start("exit_with", "3");
    CHECK(finish(pid) == 3 && !is_readable(fd) && signalfd(fd, &held, 0) == fd);
    CHECK(epoll_wait(epoll, &(struct epoll_event){0}, 1, -1) == 1 && read(fd, got, sizeof got) == sizeof *got);
    CHECK(got->ssi_signo == SIGCHLD && got->ssi_code == CLD_EXITED && got->ssi_status == 3);
    CHECK(!fcntl(fd, F_SETFL, 0) && (pid = start("exit_with", "0")) > 0);
    CHECK(read(fd, got, sizeof got) == sizeof *got && got->ssi_pid == (unsigned)pid);
    FAILS(ioctl(fd, FIOASYNC, &(int){1}), ENOTTY);
    FAILS(signalfd(epoll, &held, 0), EINVAL);
}

FORK_CASE(an_inherited_signalfd_gives_each_process_its_own)
{
    struct signalfd_siginfo got;
    hold(SIGUSR1);
    int fd = signalfd(-1, &held, 0);
    CHECK(!raise(SIGUSR1) && is_readable(fd));
    IN_CHILD(CHECK(!is_readable(fd) && !raise(SIGUSR1) && is_readable(fd));
             CHECK(read(fd, &got, sizeof got) > 0 && !is_readable(fd)));
    CHECK(is_readable(fd));
}

static int64_t now(clockid_t clock)
{
    struct timespec time;
    CHECK(!clock_gettime(clock, &time));
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void *burn(void *stop)
{
    while (!*(volatile int *)stop) {}
    return NULL;
}

CASE(cpu_time_is_counted_for_threads_and_children)
{
    enum { SPAN = 20000000 };
    static int stop;
    clockid_t clock;
    struct rusage usage;
    pthread_t thread = in_thread(burn, &stop);
    int64_t before = now(CLOCK_PROCESS_CPUTIME_ID);
    CHECK(!clock_nanosleep(CLOCK_PROCESS_CPUTIME_ID, 0, &(struct timespec){0, SPAN}, NULL));
    CHECK(now(CLOCK_PROCESS_CPUTIME_ID) >= before + SPAN && !pthread_getcpuclockid(thread, &clock));
    CHECK(now(clock) > 0 && now(clock) <= now(CLOCK_PROCESS_CPUTIME_ID) + SPAN && (stop = 1, !join(thread)));

    pid_t pid = start_and_hear("stuck", "spin");
    CHECK(!clock_getcpuclockid(pid, &clock) && !clock_getres(clock, NULL));
    CHECK(!clock_nanosleep(clock, TIMER_ABSTIME, &(struct timespec){0, SPAN}, NULL) && now(clock) >= SPAN);
    CHECK(!kill(pid, SIGKILL) && wait4(pid, NULL, 0, &usage) == pid);
    CHECK(usage.ru_utime.tv_sec || usage.ru_utime.tv_usec + usage.ru_stime.tv_usec >= SPAN / 2000);
    FAILS(clock_gettime(clock, &(struct timespec){0}), EINVAL);
    FAILS(clock_settime(CLOCK_MONOTONIC, &(struct timespec){1}), EINVAL);
}

static int work_until_signal(void)
{
    for (;;) {
        for (volatile int i = 0; i < 100000; i++) {}
        int signal = take(NULL);
        if (signal > 0)
            return signal;
    }
}

CASE(cpu_time_timers_run_only_while_it_works)
{
    hold(SIGVTALRM), hold(SIGPROF), hold(SIGALRM);
    struct itimerval left, second = {.it_value = {1}}, soon = {.it_value = {0, 10000}};
    CHECK(!setitimer(ITIMER_PROF, &second, NULL) && !usleep(100000) && !getitimer(ITIMER_PROF, &left));
    CHECK(left.it_value.tv_sec || left.it_value.tv_usec > 900000);
    CHECK(!setitimer(ITIMER_PROF, &soon, NULL) && work_until_signal() == SIGPROF);
    CHECK(!setitimer(ITIMER_VIRTUAL, &soon, NULL) && work_until_signal() == SIGVTALRM);
    for (clockid_t clock = CLOCK_PROCESS_CPUTIME_ID; clock <= CLOCK_THREAD_CPUTIME_ID; clock++) {
        timer_t timer;
        int64_t before = now(clock);
        CHECK(!timer_create(clock, NULL, &timer));
        CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 10000000}}, NULL));
        CHECK(work_until_signal() == SIGALRM && now(clock) >= before + 10000000);
    }
}

SANDBOX_CASE(timers_are_bounded, "Linux bounds them with the queued signals")
{
    timer_t timer;
    int count = 0;
    while (!timer_create(CLOCK_PROCESS_CPUTIME_ID, NULL, &timer))
        count++;
    CHECK(errno == EAGAIN && count == 16);
    while (!timer_create(CLOCK_REALTIME, NULL, &timer))
        count++;
    CHECK(errno == EAGAIN && count == 256);
}

CASE(a_timer_counts_overruns_instead_of_queueing)
{
    timer_t timer;
    siginfo_t info;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN};
    hold(SIGRTMIN);
    CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer));
    CHECK(!timer_settime(timer, 0, &(struct itimerspec){{0, 1000000}, {0, 1000000}}, NULL));
    CHECK(!usleep(20000) && sigwaitinfo(&held, &info) == SIGRTMIN && info.si_code == SI_TIMER);
    CHECK(info.si_overrun >= 18 && timer_getoverrun(timer) == info.si_overrun);
}
