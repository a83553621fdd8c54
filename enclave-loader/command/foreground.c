#include "foreground.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    occlum_runtime *runtime;
    int pid;
    sigset_t forwarded;
} job;

static sigset_t only(int signal)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

/* Signals that the host's own parent ignores, as nohup does, stay ignored. */
void foreground_prepare(void)
{
    static const int forwarded[] = {SIGHUP,  SIGINT,  SIGQUIT,  SIGTERM,
                                    SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP};
    sigemptyset(&job.forwarded);
    for (size_t i = 0; i < sizeof forwarded / sizeof *forwarded; i++) {
        struct sigaction action;
        if (!sigaction(forwarded[i], NULL, &action) && action.sa_handler != SIG_IGN)
            sigaddset(&job.forwarded, forwarded[i]);
    }
    sigset_t held = job.forwarded;
    sigaddset(&held, SIGCONT);
    pthread_sigmask(SIG_BLOCK, &held, NULL);
}

/* What the terminal sends goes to the foreground group, but for a hang-up. */
static void *forward_signals(void *unused)
{
    for (;;) {
        siginfo_t info;
        int signal = sigwaitinfo(&job.forwarded, &info);
        if (signal < 0 && errno != EINTR)
            return unused;
        if (signal > 0)
            occlum_kill(job.runtime,
                        info.si_code == SI_KERNEL && signal != SIGHUP ? -job.pid : job.pid, signal);
    }
}

/* Returns false at once if no shell is there to continue it, since Linux then does not stop it. */
static bool stop_with(int signal)
{
    const sigset_t stopping = only(signal), continuing = only(SIGCONT);
    sigset_t before;
    raise(signal);
    pthread_sigmask(SIG_UNBLOCK, &stopping, &before);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return sigtimedwait(&continuing, NULL, &(struct timespec){0}) == SIGCONT;
}

int foreground_wait(occlum_runtime *runtime, int pid, int *status)
{
    pthread_t forwarder;
    job.runtime = runtime;
    job.pid = pid;
    if (pthread_create(&forwarder, NULL, forward_signals, NULL))
        pthread_sigmask(SIG_UNBLOCK, &job.forwarded, NULL);
    while (!occlum_wait_or_stop(runtime, pid, status)) {
        if (!WIFSTOPPED(*status))
            return 0;
        if (!stop_with(WSTOPSIG(*status)) && WSTOPSIG(*status) != SIGTSTP) {
            sleep(1); /* it waits for a terminal that it will never get, and may try again */
            occlum_kill(runtime, pid, SIGHUP);
        }
        occlum_kill(runtime, -pid, SIGCONT);
    }
    return -1;
}
