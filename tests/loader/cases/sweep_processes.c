#include "sweep.h"

#include <grp.h>
#include <pty.h>
#include <sys/prctl.h>

PLAIN(exit_group, getpid, getppid, getpgid, setpgid, exit, gettid, sched_yield, rt_sigreturn, pause,
      kill, tkill, tgkill, alarm, timer_getoverrun, timer_delete, getuid, geteuid, getgid, getegid)
PLAIN(getpgrp, getsid, setsid, setuid, setgid, setreuid, setregid, setresuid, setresgid, setfsuid,
      setfsgid, sched_get_priority_max, sched_get_priority_min, sched_getscheduler, getpriority,
      setpriority, membarrier)

/* Its pointer is followed only when the thread ends: see a_hostile_robust_list_reaches_nothing. */
PLAIN(set_robust_list)

static int with_child(void) { return start("exit_with", "0"); }

void sweep_processes(void)
{
    int timer, semaphore = syscall(SYS_sem_open, "sweep", O_CREAT, 0);
    CHECK(semaphore > 0 && !syscall(SYS_timer_create, CLOCK_MONOTONIC, 0, &timer));
    struct { int kind, fd, source, flags; long mode, path; } action;
    FAULTS(spawn, P("/bin/cases"), P((long[]){P("a"), 0}), P((long[]){P("a=b"), 0}),
           (action = (typeof(action)){3, 5, 0, 0, 0, FILE_NAME}, P(&action)), 1, ZERO)
    FAULTS(wait4, with_child(), OUT, 0, 0)
    pid_t zombie = with_child();
    FAULTS(waitid, P_PID, zombie, OUT, WEXITED | WNOWAIT)
    FAULTS(futex, ZERO, 0, 1, ZERO) FAULTS(futex, ZERO, 3, 1, 1, ZERO) FAULTS(futex, ZERO, 1, 1)
    FAULTS(arch_prctl, 0x1003, OUT)
    FAULTS(rt_sigaction, SIGUSR1, ZERO, OUT, 8) FAULTS(rt_sigprocmask, SIG_BLOCK, ZERO, OUT, 8)
    FAULTS(rt_sigpending, OUT, 8) FAULTS(rt_sigsuspend, ZERO, 8) FAULTS(rt_sigtimedwait, ZERO, 0, ZERO, 8)
    FAULTS(rt_sigqueueinfo, getpid(), 0, ZERO)
    FAULTS(sigaltstack, P(&(stack_t){(void *)OUT, 0, L(sizeof scratch)}), OUT)
    FAULTS(clock_gettime, 0, OUT) FAULTS(clock_getres, 0, OUT) FAULTS(gettimeofday, OUT) FAULTS(time, OUT)
    FAULTS(nanosleep, ZERO) FAULTS(clock_nanosleep, 0, 0, ZERO) FAULTS(times, OUT) FAULTS(getrusage, 0, OUT)
    FAULTS(setitimer, 0, ZERO, OUT) FAULTS(getitimer, 0, OUT)
    FAULTS(timer_create, 0, P(&(struct sigevent){.sigev_notify = SIGEV_NONE}), OUT)
    FAULTS(timer_settime, timer, 0, ZERO, OUT) FAULTS(timer_gettime, timer, OUT)
    FAULTS(getrandom, OUT, L(8)) FAULTS(uname, OUT) FAULTS(sysinfo, OUT) FAULTS(sched_getaffinity, 0, 128, OUT)
    FAULTS(get_robust_list, 0, OUT, OUT) FAULTS(rt_tgsigqueueinfo, getpid(), getpid(), 0, ZERO)
    FAULTS(signalfd4, -1, ZERO, 8, 0) FAULTS(signalfd, -1, ZERO, 8) FAULTS(clock_settime, 0, ZERO)
    FAULTS(getresuid, OUT, OUT, OUT) FAULTS(getresgid, OUT, OUT, OUT) REFUSES(setgroups, 1, ZERO)
    if (!setgroups(1, &(gid_t){1}))
        FAULTS(getgroups, 1, OUT)
    FAULTS(prctl, PR_SET_NAME, ZERO) FAULTS(prctl, PR_GET_NAME, OUT)
    FAULTS(prctl, PR_GET_PDEATHSIG, OUT) FAULTS(prctl, PR_GET_CHILD_SUBREAPER, OUT)
    FAULTS(sched_setscheduler, 0, 0, ZERO) FAULTS(sched_setparam, 0, ZERO) FAULTS(sched_getparam, 0, OUT)
    FAULTS(sched_rr_get_interval, 0, OUT) FAULTS(sched_setaffinity, 0, 8, ZERO) FAULTS(getcpu, OUT, OUT)
    int master, terminal;
    CHECK(!openpty(&master, &terminal, NULL, NULL, NULL));
    FAULTS(ioctl, terminal, TCSETS, ZERO) FAULTS(ioctl, terminal, TIOCSWINSZ, ZERO)
    FAULTS(ioctl, terminal, TIOCOUTQ, OUT) FAULTS(ioctl, terminal, TIOCSPGRP, ZERO)
    FAULTS(ioctl, master, TIOCGPGRP, OUT) FAULTS(ioctl, master, TIOCGPTN, OUT)
    FAULTS(ioctl, master, TIOCSPTLCK, ZERO)
    CHECK(!close(terminal) && !close(master));
    FAULTS(prlimit64, 0, RLIMIT_CORE, ZERO, OUT)
    FAULTS(sem_open, P("sweep")) FAULTS(sem_unlink, P("sweep"))
    FAULTS(sem_wait, semaphore, ZERO) FAULTS(sem_allow, semaphore, ZERO)
}
