#include "foreground.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    occlum_runtime *runtime;
    int pid;
    sigset_t forwarded;
    _Atomic int stop_signal; /* what stopped the program, until the forwarder has followed it */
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
    job.forwarded = only(SIGCONT);
    for (size_t i = 0; i < sizeof forwarded / sizeof *forwarded; i++) {
        struct sigaction action;
        if (!sigaction(forwarded[i], NULL, &action) && action.sa_handler != SIG_IGN)
            sigaddset(&job.forwarded, forwarded[i]);
    }
    pthread_sigmask(SIG_BLOCK, &job.forwarded, NULL);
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

/* Only the forwarder does this, since only it can tell whether a SIGCONT has come. */
static void follow_stop(int signal)
{
    if (signal && !stop_with(signal) && signal != SIGTSTP) {
        sleep(1); /* the program waits for a terminal that it will never get, and may try again */
        occlum_kill(job.runtime, job.pid, SIGHUP);
    }
}

/* What the terminal sends goes to the foreground group, but for a hang-up. */
static void *forward_signals(void *unused)
{
    for (;;) {
        siginfo_t info;
        int signal = sigwaitinfo(&job.forwarded, &info);
        if (signal < 0 && errno == EINTR)
            continue;
        if (signal < 0)
            return unused;
        if (signal == SIGCONT)
            follow_stop(atomic_exchange(&job.stop_signal, 0));
        bool to_group = signal == SIGCONT || (info.si_code == SI_KERNEL && signal != SIGHUP);
        occlum_kill(job.runtime, to_group ? -job.pid : job.pid, signal);
    }
}

int foreground_wait(occlum_runtime *runtime, int pid, int *status)
{
    pthread_t forwarder;
    job.runtime = runtime;
    job.pid = pid;
    if (pthread_create(&forwarder, NULL, forward_signals, NULL)) {
        pthread_sigmask(SIG_UNBLOCK, &job.forwarded, NULL);
        return occlum_wait(runtime, pid, status);
    }
    int result;
    while (!(result = occlum_wait_or_stop(runtime, pid, status)) && WIFSTOPPED(*status)) {
        job.stop_signal = WSTOPSIG(*status);
        pthread_kill(forwarder, SIGCONT);
    }
    return result;
}
