/* Pseudo-terminals, and job control on one. test_terminal.py runs the ROLEs on the host's. */
#include "cases.h"

#include <dirent.h>
#include <pty.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <utmp.h>

static int master, slave;

/* Reads until the text has come, and no further. */
static void expect(int fd, const char *text)
{
    char seen[1024];
    size_t size = 0, length = strlen(text);
    while (size < length || memcmp(seen + size - length, text, length))
        CHECK(size < sizeof seen && read(fd, seen + size++, 1) == 1);
}

static void type(const char *text)
{
    CHECK(write(master, text, strlen(text)) == (ssize_t)strlen(text));
}

static int next_signal(void)
{
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGCHLD);
    return sigwaitinfo(&all, NULL);
}

static void block_all(void)
{
    sigset_t all;
    CHECK(!sigfillset(&all) && !sigprocmask(SIG_BLOCK, &all, NULL));
}

CASE(a_pseudo_terminal_edits_lines_and_keeps_its_modes)
{
    char name[32];
    struct termios modes;
    struct winsize size = {24, 80};
    struct stat by_name, by_descriptor;
    CHECK(!openpty(&master, &slave, name, NULL, &size) && isatty(master) && isatty(slave));
    CHECK(!strcmp(name, "/dev/pts/0") && !strcmp(ptsname(master), name) && !strcmp(ttyname(slave), name));
    CHECK(!stat(name, &by_name) && !fstat(slave, &by_descriptor) && S_ISCHR(by_name.st_mode));
    CHECK(by_name.st_ino == by_descriptor.st_ino && by_name.st_rdev == 136 << 8);
    CHECK(!ioctl(master, TIOCGWINSZ, memset(&size, 0, sizeof size)) && size.ws_col == 80);
    type("ax\177b\r");
    CHECK(holds(slave, "ab\n") && write(slave, "out\n", 4) == 4);
    expect(master, "ax\b \bb\r\nout\r\n");

    CHECK(!tcgetattr(slave, &modes) && (cfmakeraw(&modes), !tcsetattr(slave, TCSAFLUSH, &modes)));
    type("\3");
    CHECK(poll(&(struct pollfd){slave, POLLIN}, 1, -1) == 1 && !tcflush(slave, TCIFLUSH));
    CHECK(!fcntl(slave, F_SETFL, O_NONBLOCK) && !tcdrain(slave));
    FAILS(read(slave, name, 1), EAGAIN);
    FAILS(tcgetpgrp(slave), ENOTTY);
    FAILS(ioctl(slave, TIOCGPTN, name), ENOTTY);
    CHECK(!close(slave));
    FAILS(read(master, name, 1), EIO);
}

static int count_terminals(void)
{
    int count = 0;
    DIR *folder = opendir("/dev/pts");
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] >= '0' && entry->d_name[0] <= '9';
    closedir(folder);
    return count;
}

CASE(a_pseudo_terminal_has_a_name_while_its_master_is_open)
{
    CHECK(count_terminals() == 0 && (master = posix_openpt(O_RDWR | O_NOCTTY)) >= 0);
    FAILS(open("/dev/pts/0", O_RDWR | O_NOCTTY), EIO);
    FAILS(open("/dev/pts/00", O_RDWR | O_NOCTTY), ENOENT);
    FAILS(open("/dev/pts/1", O_RDWR | O_NOCTTY), ENOENT);
    CHECK(!unlockpt(master) && (slave = open("/dev/pts/0", O_RDWR | O_NOCTTY)) >= 0);
    CHECK(!strcmp(ptsname(posix_openpt(O_RDWR)), "/dev/pts/1") && count_terminals() == 2);
    CHECK(!close(master) && holds(slave, "") && count_terminals() == 1);
    FAILS(write(slave, "x", 1), EIO);
    CHECK(!close(slave) && !strcmp(ptsname(posix_openpt(O_RDWR)), "/dev/pts/0"));
}

static void *flood(void *unused)
{
    block_all();
    write(slave, map(1 << 20), 1 << 20);
    return unused;
}

static void do_nothing(int signal, siginfo_t *info, void *context) {}

CASE(flow_control_that_waits_for_a_writer_can_be_interrupted)
{
    CHECK(!openpty(&master, &slave, NULL, NULL, NULL) && !tcflow(slave, TCIOFF));
    CHECK(holds(master, "\23"));
    pthread_t writer = in_thread(flood, NULL);
    CHECK(poll(&(struct pollfd){master, POLLIN}, 1, -1) == 1);
    handle(SIGALRM, do_nothing, 0);
    tick_every(20000);
    FAILS(tcflow(slave, TCIOFF), EINTR);
    CHECK(!close(master));
    join(writer);
}

ROLE(name_signals)
{
    block_all();
    CHECK(tcgetpgrp(0) == getpgrp() && write(open("/dev/tty", O_WRONLY), "ready.", 6) == 6);
    for (int signal; (signal = next_signal()) != SIGHUP;)
        dprintf(1, "signal %d.", signal);
}

CASE(a_terminal_signals_its_foreground_group)
{
    pid_t pid;
    posix_spawnattr_t how;
    posix_spawn_file_actions_t actions;
    CHECK(!openpty(&master, &slave, NULL, NULL, NULL) && !posix_spawn_file_actions_init(&actions));
    CHECK(!posix_spawnattr_init(&how) && !posix_spawnattr_setflags(&how, POSIX_SPAWN_SETSID));
    posix_spawn_file_actions_addclose(&actions, master);
    posix_spawn_file_actions_addopen(&actions, 0, ptsname(master), O_RDWR, 0);
    posix_spawn_file_actions_adddup2(&actions, 0, 1);
    CHECK(!posix_spawn(&pid, "/bin/cases", &actions, &how, (char *[]){"", "name_signals", 0}, 0));
    expect(master, "ready.");
    CHECK(tcgetpgrp(master) == pid && tcgetsid(master) == pid);
    type("lost\3"), expect(master, "signal 2.");
    type("\34"), expect(master, "signal 3.");
    type("\32"), expect(master, "signal 20.");
    type("\26"), type("\3\n");
    CHECK(holds(slave, "\3\n") && !ioctl(master, TIOCSWINSZ, &(struct winsize){1, 2}));
    expect(master, "\r\nsignal 28.");
    CHECK(!close(master) && !finish(pid));
}

static void lead_a_session(void)
{
    CHECK(setsid() > 0);
    FAILS(open("/dev/tty", O_RDWR), ENXIO);
    CHECK(!openpty(&master, &slave, NULL, NULL, NULL) && !ioctl(slave, TIOCSCTTY, 0));
}

/* Runs the statement in a background group. Gives its exit status, or minus what stopped it. */
#define IN_BACKGROUND(pid, ...)                                                                    \
    ({                                                                                             \
        int status;                                                                                \
        if (!(pid = fork()))                                                                       \
            setpgid(0, 0), _exit((__VA_ARGS__) < 0 ? errno : 0);                                   \
        CHECK(waitpid(pid, &status, WUNTRACED) == pid);                                            \
        WIFSTOPPED(status) ? -WSTOPSIG(status) : WEXITSTATUS(status);                              \
    })

static void control_jobs(void)
{
    pid_t pid;
    struct termios modes;
    lead_a_session();
    CHECK(!tcgetattr(slave, &modes));
    CHECK(IN_BACKGROUND(pid, write(slave, "x", 1)) == 0);
    CHECK(IN_BACKGROUND(pid, tcsetattr(slave, TCSANOW, &modes)) == -SIGTTOU);
    CHECK(IN_BACKGROUND(pid, tcsetpgrp(slave, getpid())) == -SIGTTOU);
    CHECK(IN_BACKGROUND(pid, block_all(), tcsetattr(slave, TCSANOW, &modes)) == 0);
    CHECK(IN_BACKGROUND(pid, signal(SIGTTIN, SIG_IGN), read(slave, &modes, 1)) == EIO);
    modes.c_lflag |= TOSTOP;
    CHECK(!tcsetattr(slave, TCSANOW, &modes) && IN_BACKGROUND(pid, write(slave, "x", 1)) == -SIGTTOU);

    CHECK(IN_BACKGROUND(pid, holds(slave, "fg\n") - 1) == -SIGTTIN);
    CHECK(!tcsetpgrp(slave, pid) && tcgetpgrp(slave) == pid && !kill(-pid, SIGCONT));
    type("fg\n");
    CHECK(!finish(pid));
    FAILS(read(slave, &modes, 1), EIO); /* its own group is an orphan */
    block_all();
    FAILS(tcsetpgrp(slave, getppid()), EPERM);
    CHECK(!tcsetpgrp(slave, getpgrp()));
    IN_CHILD(CHECK(!ioctl(slave, TIOCNOTTY)); FAILS(open("/dev/tty", O_RDWR), ENXIO));
    IN_CHILD(CHECK(setsid() > 0); FAILS(ioctl(slave, TIOCSCTTY, 0), EPERM));
    CHECK(!ioctl(slave, TIOCNOTTY) && next_signal() == SIGHUP);
}

FORK_CASE(the_background_waits_for_its_turn) { IN_CHILD(control_jobs()); }

FORK_CASE(the_foreground_is_hung_up_when_the_leader_ends)
{
    int ends[2];
    CHECK(!pipe(ends));
    block_all();
    pid_t pid = forkpty(&master, NULL, NULL, NULL);
    if (!pid)
        _exit(!fork() && next_signal() == SIGHUP ? write(ends[1], "hup", 3) : 0);
    CHECK(!finish(pid) && holds(ends[0], "hup"));
}

ROLE(reach_beyond_the_terminal)
{
    static const unsigned requests[] = {TIOCSTI,  TIOCLINUX, TIOCSETD, TIOCCONS, TIOCEXCL,
                                        TIOCSBRK, TIOCMSET,  TIOCSIG,  TIOCPKT,  TIOCVHANGUP,
                                        TIOCGPTPEER, TIOCGDEV, TIOCSLCKTRMIOS, 0x5606 /* VT_ACTIVATE */};
    char argument_[64] = "x";
    for (size_t i = 0; i < sizeof requests / sizeof *requests; i++)
        FAILS(ioctl(0, requests[i], argument_), ENOTTY);
}

ROLE(find_no_terminal)
{
    FAILS(open("/dev/tty", O_RDWR), ENXIO);
    FAILS(open("/dev/pts/0", O_RDWR), ENOENT);
    CHECK(count_terminals() == 0);
}

ROLE(take_the_terminal)
{
    block_all();
    CHECK(open("/dev/tty", O_RDWR) >= 0 && !setpgid(0, 0));
    FAILS(tcsetpgrp(0, getpid()), EPERM);
}

static void meet_a_stranger(void)
{
    lead_a_session();
    CHECK(!fcntl(slave, F_SETFD, FD_CLOEXEC) && !fcntl(master, F_SETFD, FD_CLOEXEC));
    CHECK(!finish(start_as("/bin/stranger", "find_no_terminal", NULL, 0, 1)));
    CHECK(!finish(start_as("/bin/stranger", "take_the_terminal", NULL, slave, 1)));
    CHECK(!finish(start_as("/bin/cases", "reach_beyond_the_terminal", NULL, slave, 1)));
    CHECK(!finish(start_as("/bin/cases", "reach_beyond_the_terminal", NULL, master, 1)));
    block_all(); /* it holds the master too */
}

SANDBOX_FORK_CASE(a_terminal_gives_a_stranger_nothing, "confinement") { IN_CHILD(meet_a_stranger()); }

SANDBOX_CASE(pseudo_terminals_are_limited, "the limit is the runtime's")
{
    for (int round = 0; round < 2; round++) {
        int count = 0;
        while (posix_openpt(O_RDWR) >= 0)
            count++;
        CHECK(errno == EAGAIN && count == 448);
        while (count)
            CHECK(!close(2 + count--));
    }
}

/* Calls at random on terminals, groups and signals, with descriptors that others are closing. */
static void *meddle(void *first_seed)
{
    static const int signals[] = {SIGSTOP, SIGCONT, SIGCONT, SIGHUP, SIGTTOU, 40};
    unsigned seed = (uintptr_t)first_seed;
    sigset_t all;
    char bytes[256];
    sigfillset(&all);
    for (int i = 0; i < 1500; i++) {
        int fd = 3 + rand_r(&seed) % 6, other = getpid() + rand_r(&seed) % 9 - 4;
        switch (rand_r(&seed) % 14) {
        case 0: dup3(other = open("/dev/ptmx", O_RDWR | O_NONBLOCK), fd, 0), close(other), unlockpt(fd); break;
        case 1: sprintf(bytes, "/dev/pts/%d", fd - 3), open(bytes, O_RDWR | O_NONBLOCK); break;
        case 2: open("/dev/tty", O_RDWR | O_NONBLOCK); break;
        case 3: close(fd), close(fd + 6); break;
        case 4: signalfd(-1, &all, SFD_NONBLOCK); break;
        case 5: write(fd, "a\3\26\32\n", 5); break;
        case 6: poll(&(struct pollfd){fd, POLLIN}, 1, 0), read(fd, bytes, sizeof bytes); break;
        case 7: setsid(), ioctl(fd, TIOCSCTTY, 0); break;
        case 8: setpgid(0, other), tcsetpgrp(fd, other); break;
        case 9: ioctl(fd, i % 8 ? TIOCSWINSZ : TIOCNOTTY, &(struct winsize){i}); break;
        case 10: other <= master || kill(other, signals[i % 6]); break;
        case 11: syscall(SYS_tkill, gettid(), 41); break;
        case 12: close(open("/dev/pts", O_RDONLY)), stat("/dev/pts/1", (struct stat *)bytes); break;
        default: if (i % 16 == 0 && !_Fork()) setpgid(0, 0), _exit(0);
        }
    }
    return NULL;
}

SANDBOX_FORK_CASE(racing_job_control_leaves_nothing_behind, "it signals guessed IDs")
{
    master = getpid(); /* which the meddlers spare */
    block_all();
    CHECK(!prctl(PR_SET_CHILD_SUBREAPER, 1));
    for (uintptr_t i = 0; i < 4; i++) {
        if (!fork()) {
            pthread_t thread = in_thread(meddle, (void *)i);
            meddle((void *)(i + 100));
            _exit(!!join(thread));
        }
    }
    for (int status, pid; (pid = waitpid(-1, &status, WUNTRACED)) > 0;)
        CHECK(WIFSTOPPED(status) ? !kill(pid, SIGCONT) : status == 0);
    role_pseudo_terminals_are_limited(NULL);
}

/* ---- For two_jobs.c -------------------------------------------------------------------------- */

ROLE(hold_a_terminal)
{
    CHECK(!openpty(&master, &slave, NULL, NULL, NULL));
    ready();
    pause();
}

ROLE(find_no_other_job)
{
    pid_t other = atoi(argument);
    struct termios modes;
    role_find_no_terminal(NULL);
    FAILS(kill(other, 0), EPERM);
    FAILS(getpgid(other), ESRCH);
    FAILS(setpgid(0, other), EPERM);
    CHECK(!strcmp(ptsname(posix_openpt(O_RDWR)), "/dev/pts/0") && !tcgetattr(0, &modes));
    FAILS(tcsetattr(0, TCSANOW, &modes), ENOTTY);
}

/* ---- On the host's terminal ------------------------------------------------------------------ */

ROLE(use_the_console)
{
    struct termios modes;
    struct winsize size;
    CHECK(!strcmp(ttyname(0), "/dev/pts/0") && count_terminals() == 1);
    CHECK(!ioctl(0, TIOCGWINSZ, &size) && size.ws_col == 99 && !tcgetattr(0, &modes));
    FAILS(ioctl(0, TIOCSWINSZ, &size), EPERM);
    FAILS(tcflow(0, TCOOFF), EPERM);
    modes.c_iflag |= ISTRIP;
    CHECK(!cfsetospeed(&modes, B0) && !tcsetattr(0, TCSANOW, &modes) && !tcgetattr(0, &modes));
    CHECK(!(modes.c_iflag & ISTRIP) && cfgetospeed(&modes) != B0);
    modes.c_cc[VINTR] = '\33';
    FAILS(tcsetattr(0, TCSANOW, &modes), EPERM);
    role_reach_beyond_the_terminal(NULL);
}

ROLE(read_without_echo)
{
    struct termios modes;
    CHECK(!tcgetattr(0, &modes));
    modes.c_lflag &= ~ECHO;
    CHECK(!tcsetattr(0, TCSADRAIN, &modes) && dprintf(1, "quiet.") > 0);
    for (char line[64] = ""; read(0, line, sizeof line - 1) > 0; memset(line, 0, sizeof line))
        dprintf(1, "heard %s", line);
}
