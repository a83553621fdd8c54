/* Groups and sessions, stopping and continuing, and who may signal whom. */
#include "cases.h"

#include <sys/prctl.h>

static sigset_t blocked(int signal)
{
    sigset_t set;
    sigemptyset(&set);
    CHECK(!sigaddset(&set, signal) && !sigprocmask(SIG_BLOCK, &set, NULL));
    return set;
}

static pid_t fork_idler(void)
{
    pid_t pid = fork();
    while (!pid)
        pause();
    return pid;
}

static int stops_with(pid_t pid)
{
    int status;
    CHECK(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
    return WSTOPSIG(status);
}

FORK_CASE(groups_and_sessions_follow_posix)
{
    pid_t first = fork_idler(), second = fork_idler(), self = getpid();
    CHECK(getpgid(first) == getpgrp() && getsid(first) == getsid(0));
    FAILS(setpgid(second, first), EPERM);
    CHECK(!setpgid(first, 0) && !setpgid(second, first) && getpgid(second) == first);
    IN_CHILD(FAILS(setpgid(self, 0), ESRCH); CHECK(!setpgid(0, 0)); FAILS(setsid(), EPERM));
    IN_CHILD(CHECK(setsid() == getpid() && getsid(0) == getpid() && getpgrp() == getpid());
             FAILS(setpgid(0, 0), EPERM); IN_CHILD(FAILS(setpgid(0, first), EPERM)));
    CHECK(!kill(-first, SIGTERM) && waitpid(-first, NULL, 0) > 0 && waitpid(-first, NULL, 0) > 0);
    FAILS(getsid(first), ESRCH);

    int ends[2];
    CHECK(!pipe(ends));
    if (!(first = fork()))
        _exit(dup2(ends[1], 1) + execl("/bin/cases", "cases", "stuck", "pipe", NULL));
    CHECK(holds(ends[0], "!"));
    FAILS(setpgid(first, 0), EACCES);
}

FORK_CASE(a_signal_to_a_group_misses_no_child_that_is_being_forked)
{
    for (int i = 0, ends[2]; i < 10; i++) {
        CHECK(!pipe(ends));
        pid_t pid = fork();
        if (!pid) {
            CHECK(!setpgid(0, 0) && write(ends[1], "!", 1) == 1);
            for (int children = 0; children < 50 && syscall(SYS_fork); children++) {}
            pause();
        }
        CHECK(!close(ends[1]) && holds(ends[0], "!") && !usleep(100 * i) && !kill(-pid, SIGTERM));
        CHECK(finish(pid) == -SIGTERM && holds(ends[0], "") && !close(ends[0]));
    }
}

ROLE(leads_a_session) { CHECK(getsid(0) == getpid() && getpgrp() == getpid()); }

CASE(a_spawn_can_start_a_session_but_not_join_a_missing_group)
{
    pid_t pid;
    posix_spawnattr_t how;
    char *words[] = {"cases", "leads_a_session", NULL};
    CHECK(!posix_spawnattr_init(&how) && !posix_spawnattr_setflags(&how, POSIX_SPAWN_SETSID));
    CHECK(!posix_spawn(&pid, "/bin/cases", NULL, &how, words, NULL) && !finish(pid));
    CHECK(!posix_spawnattr_setflags(&how, POSIX_SPAWN_SETPGROUP) && !posix_spawnattr_setpgroup(&how, pid));
    CHECK(posix_spawn(&pid, "/bin/cases", NULL, &how, words, NULL) == EPERM);
    CHECK(!posix_spawnattr_setflags(&how, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETPGROUP));
    CHECK(!posix_spawnattr_setpgroup(&how, 0));
    CHECK(posix_spawn(&pid, "/bin/cases", NULL, &how, words, NULL) == EPERM);
}

SANDBOX_CASE(to_wait_for_group_1_is_not_to_wait_for_any_child, "there the test may be in group 1")
{
    pid_t pid = start("exit_with", "0");
    FAILS(waitid(P_PGID, 1, &(siginfo_t){0}, WEXITED), ECHILD);
    CHECK(!finish(pid));
}

CASE(a_process_stops_and_continues_whatever_it_is_doing)
{
    const char *ways[] = {"spin", "calls", "threads", "sleep", "poll", "futex", "socket", "pipe"};
    const sigset_t child = blocked(SIGCHLD);
    for (int i = 0; i < 8; i++) {
        siginfo_t info;
        int status;
        pid_t pid = start_and_hear("stuck", ways[i]);
        CHECK(!kill(pid, SIGSTOP) && sigwaitinfo(&child, &info) == SIGCHLD);
        CHECK(info.si_code == CLD_STOPPED && info.si_status == SIGSTOP && info.si_pid == pid);
        CHECK(!waitpid(pid, &status, WNOHANG | WCONTINUED));
        CHECK(!waitid(P_PID, pid, &info, WSTOPPED | WNOWAIT) && info.si_code == CLD_STOPPED);
        CHECK(stops_with(pid) == SIGSTOP && !waitpid(pid, &status, WNOHANG | WUNTRACED));
        CHECK(!kill(pid, SIGCONT) && sigwaitinfo(&child, &info) == SIGCHLD);
        CHECK(info.si_code == CLD_CONTINUED && info.si_status == SIGCONT);
        CHECK(waitpid(pid, &status, WCONTINUED) == pid && WIFCONTINUED(status));

        CHECK(!kill(pid, SIGSTOP) && stops_with(pid) == SIGSTOP && !kill(pid, SIGTERM));
        CHECK(sigwaitinfo(&child, &info) == SIGCHLD && !waitpid(pid, &status, WNOHANG));
        CHECK(!kill(pid, i % 2 ? SIGKILL : SIGCONT) && finish(pid) == (i % 2 ? -SIGKILL : -SIGTERM));
        CHECK(sigwaitinfo(&child, &info) == SIGCHLD);
    }
}

static void *count_and_multiply(void *counter)
{
    ++*(_Atomic long *)counter;
    pthread_detach(in_thread(count_and_multiply, counter));
    return NULL;
}

FORK_CASE(no_thread_runs_in_a_stopped_process_even_a_new_one)
{
    _Atomic long *counter = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t pid = fork();
    if (!pid) {
        in_thread(count_and_multiply, counter);
        for (;;)
            ++*counter;
    }
    for (int i = 0; i < 20; i++) {
        CHECK(!kill(pid, SIGSTOP) && stops_with(pid) == SIGSTOP);
        long seen = *counter;
        CHECK(!usleep(2000) && *counter == seen && !kill(pid, SIGCONT));
        while (*counter == seen)
            usleep(100);
    }
    CHECK(!kill(pid, SIGKILL) && finish(pid) == -SIGKILL);
}

FORK_CASE(a_call_goes_on_after_a_stop)
{
    int ends[2];
    CHECK(!pipe(ends));
    blocked(SIGCHLD);
    CHECK(!sigaction(SIGCHLD, &(struct sigaction){.sa_flags = SA_NOCLDSTOP}, NULL));
    pid_t pid = fork();
    if (!pid)
        _exit(!holds(ends[0], "on"));
    sigset_t pending;
    CHECK(!setpgid(pid, 0) && !usleep(10000) && !kill(pid, SIGTSTP) && stops_with(pid) == SIGTSTP);
    CHECK(!sigpending(&pending) && !sigismember(&pending, SIGCHLD));
    CHECK(!kill(pid, SIGCONT) && write(ends[1], "on", 2) == 2 && !finish(pid));
}

CASE(stop_and_continue_cancel_each_other)
{
    sigset_t pending;
    blocked(SIGTSTP), blocked(SIGCONT);
    CHECK(!raise(SIGTSTP) && !kill(getpid(), SIGCONT) && !sigpending(&pending));
    CHECK(!sigismember(&pending, SIGTSTP) && sigismember(&pending, SIGCONT));
    CHECK(!raise(SIGTSTP) && !sigpending(&pending));
    CHECK(sigismember(&pending, SIGTSTP) && !sigismember(&pending, SIGCONT));
}

FORK_CASE(an_orphaned_group_is_hung_up_and_does_not_stop)
{
    pid_t *orphan = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    IN_CHILD(CHECK(setsid() > 0 && !raise(SIGTSTP) && !raise(SIGTTIN) && !raise(SIGTTOU)));
    CHECK(!prctl(PR_SET_CHILD_SUBREAPER, 1));
    IN_CHILD(CHECK(setsid() > 0); pid_t pid = fork_idler(); *orphan = pid;
             CHECK(!setpgid(pid, 0) && !kill(pid, SIGTSTP) && stops_with(pid) == SIGTSTP));
    CHECK(finish(*orphan) == -SIGHUP);
}

FORK_CASE(a_child_can_ask_to_die_with_its_parent)
{
    int ends[2], signal;
    CHECK(!prctl(PR_SET_CHILD_SUBREAPER, 1) && !pipe(ends));
    IN_CHILD(if (!fork()) {
        CHECK(!prctl(PR_SET_PDEATHSIG, SIGUSR2) && !prctl(PR_GET_PDEATHSIG, &signal));
        CHECK(signal == SIGUSR2 && write(ends[1], "!", 1) == 1);
        pause();
    } CHECK(holds(ends[0], "!")));
    CHECK(wait(&signal) > 0 && WTERMSIG(signal) == SIGUSR2);
}

/* With an argument, a child of it runs on meanwhile. */
ROLE(stop_itself)
{
    CHECK(!argument || fork_idler() > 0);
    ready();
    CHECK(!raise(SIGSTOP));
}

ROLE(become_a_daemon) { CHECK(!daemon(1, 1) && !pause()); }

ROLE(terminate) { exit(kill(unhex(argument), SIGTERM) ? errno : 0); }
ROLE(suspend) { exit(kill(unhex(argument), SIGSTOP) ? errno : 0); }

static int exec_against(const char *program, const char *role, pid_t target)
{
    pid_t pid = fork();
    if (!pid)
        _exit(execl(program, "cases", role, hex(target), NULL));
    return finish(pid);
}

FORK_CASE(a_family_signals_within_itself)
{
    pid_t sibling = fork_idler();
    IN_CHILD(CHECK(!kill(sibling, SIGTERM)));
    CHECK(finish(sibling) == -SIGTERM);
    sibling = start_and_hear("stuck", "pipe");
    CHECK(!exec_against("/bin/cases", "terminate", sibling) && finish(sibling) == -SIGTERM);
    pid_t parent = fork();
    if (!parent) {
        if (!fork())
            _exit(syscall(SYS_tgkill, getppid(), getppid(), SIGKILL));
        pause();
    }
    CHECK(finish(parent) == -SIGKILL);
}

ROLE(pry)
{
    pid_t target = unhex(argument);
    clockid_t clock;
    cpu_set_t cpus = {{1}};
    FAILS(kill(target, 0), EPERM);
    FAILS(kill(target, SIGCONT), EPERM);
    FAILS(syscall(SYS_tkill, target, SIGKILL), EPERM);
    FAILS(sigqueue(target, SIGRTMIN, (union sigval){0}), EPERM);
    FAILS(getsid(target), ESRCH);
    FAILS(getpriority(PRIO_PROCESS, target), ESRCH);
    FAILS(sched_setaffinity(target, sizeof cpus, &cpus), ESRCH);
    CHECK(clock_getcpuclockid(target, &clock));
}

/* Puts a stopped child in its parent's group, and then orphans that group. */
ROLE(orphan_the_parents_group)
{
    pid_t group = getpgrp();
    CHECK(!setpgid(0, 0));
    pid_t pid = fork_idler();
    CHECK(!setpgid(pid, group) && !kill(pid, SIGSTOP) && stops_with(pid) == SIGSTOP);
}

SANDBOX_FORK_CASE(a_stranger_leaves_the_family_by_exec, "confinement")
{
    CHECK(exec_against("/bin/stranger", "terminate", getpid()) == EPERM);
    CHECK(exec_against("/bin/stranger", "suspend", getpid()) == EPERM);
    CHECK(run("suspend", hex(getpid())) == EPERM);
    CHECK(!exec_against("/bin/stranger", "pry", getpid()));
    FAILS(kill(1, SIGKILL), EPERM);
}

SANDBOX_FORK_CASE(to_orphan_a_strangers_group_sends_it_nothing, "confinement")
{
    sigset_t set = blocked(SIGCONT);
    IN_CHILD(CHECK(setsid() > 0 && !exec_against("/bin/stranger", "orphan_the_parents_group", 0));
             CHECK(!sigpending(&set) && !sigismember(&set, SIGCONT)));
}
