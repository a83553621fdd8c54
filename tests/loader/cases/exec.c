/* exec, #! and vfork, which every profile has. */
#include "cases.h"

#include <semaphore.h>
#include <time.h>

#define BECOME(...) execl("/bin/cases", "cases", __VA_ARGS__, NULL)

static void nothing(int signal, siginfo_t *info, void *context) {}

ROLE(after_exec)
{
    sigset_t set;
    stack_t stack;
    struct itimerspec left;
    CHECK(getpid() == unhex(argument) && gettid() == getpid() && !strcmp(getenv("A"), "b"));
    CHECK(fcntl(3, F_GETFD) == 0 && fcntl(4, F_GETFD) == -1 && !access("f", F_OK) && umask(0) == 027);
    CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL && signal(SIGUSR2, SIG_DFL) == SIG_IGN);
    CHECK(!sigpending(&set) && sigismember(&set, SIGUSR1) && alarm(0) > 100);
    CHECK(!sigaltstack(NULL, &stack) && stack.ss_flags == SS_DISABLE);
    for (int id = 0; id < 4; id++)
        CHECK(syscall(SYS_timer_gettime, id, &left) == -1 || (!ON_LINUX && !id));
    CHECK(run("finds_lock", NULL) == 0 && wait(NULL) > 0);
}

ROLE(finds_lock)
{
    struct flock lock = {.l_type = F_WRLCK};
    CHECK(!fcntl(3, F_GETLK, &lock) && lock.l_pid == getppid());
}

CASE(exec_keeps_and_resets_what_posix_says)
{
    sigset_t set;
    timer_t timer;
    CHECK(!chdir("/work") && open("f", O_RDWR | O_CREAT, 0600) == 3 && open(".", O_CLOEXEC) == 4);
    CHECK(!fcntl(3, F_SETLK, &(struct flock){.l_type = F_WRLCK}) && start("exit_with", "0") > 0);
    handle(SIGUSR1, nothing, 0), signal(SIGUSR2, SIG_IGN), umask(027), alarm(1000);
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    CHECK(!sigprocmask(SIG_BLOCK, &set, NULL) && !raise(SIGUSR1));
    CHECK(!sigaltstack(&(stack_t){.ss_sp = map(16 * PAGE), .ss_size = 16 * PAGE}, NULL));
    CHECK(!timer_create(CLOCK_MONOTONIC, NULL, &timer));
    CHECK(!execle("/bin/cases", "cases", "after_exec", hex(getpid()), NULL, (char *[]){"A=b", NULL}));
}

ROLE(is_alone)
{
    CHECK(getpid() == gettid() && !syscall(SYS_tkill, getpid(), 0));
    exit(8);
}

static void *spin(void *unused) { for (;;) {} }
static void *block(void *unused) { for (;;) pause(); }
static void *become_alone(void *unused) { exit(BECOME("is_alone")); }

/* Linux makes no thread while another is in execve, and says EAGAIN. */
static pthread_t despite_exec(void *(*body)(void *))
{
    pthread_t thread;
    for (int error; (error = pthread_create(&thread, NULL, body, NULL));)
        CHECK(error == EAGAIN);
    return thread;
}

static void *breed(void *unused) { for (;;) join(despite_exec((void *(*)(void *))getpid)); }

ROLE(exec_among_threads)
{
    in_thread(spin, NULL), in_thread(block, NULL), in_thread(breed, NULL);
    in_thread(become_alone, NULL), despite_exec(become_alone);
    if (*argument == 'e')
        pthread_exit(NULL);
    block(NULL);
}

CASE(any_thread_may_exec_and_the_others_end)
{
    for (int round = 0; round < 4; round++)
        CHECK(run("exec_among_threads", round % 2 ? "exit" : "stay") == 8);
}

static void write_script(const char *path, const char *text)
{
    write_file(path, text);
    CHECK(!chmod(path, 0755));
}

static void *echo_byte(void *fd) { return (void *)read((long)fd, &(char){0}, 1); }

CASE(a_failed_exec_leaves_the_caller_whole)
{
    int ends[2];
    char *huge = memset(calloc(4 << 20, 1), 'x', 3 << 20);
    CHECK(!pipe2(ends, O_CLOEXEC) && !symlink("/bin/cases", "/work/link"));
    pthread_t other = in_thread(echo_byte, (void *)(long)ends[0]);
    handle(SIGUSR1, nothing, 0);
    write_script("/work/text", "echo hello\n"), write_script("/work/empty", "");
    write_script("/work/bare", "#! \n"), write_script("/work/lost", "#!/bin/missing\n");
    write_script("/work/loop", "#!/work/loop\n"), write_file("/work/plain", "#!/bin/cases\n");
    const struct { char *path; int error; } tries[] = {
        {"/bin/missing", ENOENT}, {"", ENOENT}, {"/bin/cases/x", ENOTDIR}, {"/bin", EACCES},
        {"/dev/zero", EACCES}, {"/work/fifo", EACCES}, {"/work/plain", EACCES}, {"/work/text", ENOEXEC},
        {"/work/empty", ENOEXEC}, {"/work/bare", ENOEXEC}, {"/work/lost", ENOENT}, {"/work/loop", ELOOP},
        {"/bin/unsigned", ON_LINUX ? ENOENT : EACCES}, {"/bin/untrusted", ON_LINUX ? ENOENT : EACCES}};
    for (size_t i = 0; i < sizeof tries / sizeof *tries; i++) {
        FAILS(execl(tries[i].path, "x", NULL), tries[i].error);
        FAILS(start_as(tries[i].path, "x", NULL, 0, 1), tries[i].error);
    }
    FAILS(BECOME("exit_with", huge), E2BIG);
    FAILS(syscall(SYS_execveat, AT_FDCWD, "/work/link", environ, environ, AT_SYMLINK_NOFOLLOW), ELOOP);
    FAILS(syscall(SYS_execveat, AT_FDCWD, "/bin/cases", environ, environ, 1), EINVAL);
    FAILS(fexecve(99, (char *[]){"x", NULL}, environ), EBADF);
    CHECK(!raise(SIGUSR1) && write(ends[1], "x", 1) == 1 && join(other) == (void *)1);
}

/* Prints the arguments. argv[1] and argv[2] are in main's hands, and the rest follow them. */
ROLE(show_arguments)
{
    for (const char *word = argument; strcmp(word, "end"); word += strlen(word) + 1)
        dprintf(1, "<%s>", word);
}

static int prints(const char *path, const char *text)
{
    int ends[2];
    CHECK(!pipe(ends));
    CHECK(finish(start_as(path, "a b", "end", 0, ends[1])) == 0);
    return holds(ends[0], text);
}

CASE(scripts_name_their_interpreters)
{
    char long_line[400] = "#!/work/one ";
    write_script("/work/one", "#! \t/bin/cases \tshow_arguments \t\nignored\n");
    write_script("/work/three", "#!work/one\n");
    CHECK(prints("/work/one", "</work/one><a b>"));
    CHECK(prints("/work/three", "<work/one></work/three><a b>"));
    write_script("/work/two", "#!/work/one  x  y \n");
    CHECK(prints("work/two", "</work/one><x  y><work/two><a b>"));
    memset(long_line + 2, '/', 300);
    write_script("/work/long", long_line);
    FAILS(execl("/work/long", "x", NULL), ENOEXEC);
    CHECK(!execl("/work/one", "x", "end", NULL));
}

ROLE(exec_from)
{
    char *words[] = {"cases", "exit_with", "9", NULL};
    int fd = open(*argument == 'd' ? "/bin" : "/bin/cases", O_CLOEXEC | (*argument == 'p' ? O_PATH : 0));
    lseek(fd, 100, SEEK_SET);
    CHECK(!syscall(SYS_execveat, fd, *argument == 'd' ? "cases" : "", words, environ, AT_EMPTY_PATH));
}

CASE(exec_takes_a_descriptor)
{
    CHECK(run("exec_from", "file") == 9 && run("exec_from", "path") == 9 && run("exec_from", "dir") == 9);
    write_script("/work/script", "#!/bin/cases show_arguments\n");
    char *words[] = {"x", "end", NULL};
    FAILS(fexecve(open("/work/script", O_CLOEXEC), words, environ), ENOENT);
    CHECK(!fexecve(open("/work/script", 0), words, environ));
}

static void *vfork_often(void *unused)
{
    for (int round = 0; round < 10; round++) {
        volatile int error = 0;
        pid_t child = vfork();
        if (!child) {
            close(1), signal(SIGUSR1, SIG_IGN);
            execl(round % 2 ? "/bin/cases" : "/bin/missing", "cases", "exit_with", "3", NULL);
            error = errno;
            _exit(4);
        }
        CHECK(error == (round % 2 ? 0 : ENOENT) && finish(child) == (round % 2 ? 3 : 4));
        CHECK(fcntl(1, F_GETFD) == 0 && signal(SIGUSR1, SIG_DFL) == SIG_DFL);
    }
    return NULL;
}

CASE(vfork_shares_only_memory_and_waits)
{
    pthread_t other = in_thread(vfork_often, NULL);
    vfork_often(NULL), join(other);
}

CASE(vfork_nests)
{
    static volatile int last_ran;
    pid_t middle = vfork();
    if (!middle && !vfork()) {
        last_ran = 1;
        _exit(0);
    }
    if (!middle)
        _exit(wait(NULL) > 0 ? 2 : 1);
    CHECK(finish(middle) == 2 && last_ran);
}

/* The last runs on in the memory of all three, and the first must wait for it. */
SANDBOX_CASE(a_killed_lender_leaves_its_vfork_child_to_its_own_parent, "Linux lets the first go on")
{
    static volatile pid_t middle, last_ran;
    const pid_t first = getpid();
    if (!vfork()) {
        middle = getpid();
        if (!vfork()) {
            CHECK(!kill(middle, SIGKILL));
            while (getppid() == middle)
                sched_yield();
            last_ran = getpid();
        }
        _exit(0);
    }
    CHECK(getpid() == first && last_ran && finish(middle) == -SIGKILL);
}

ROLE(is_a_stranger_now)
{
    FAILS(kill(getppid(), 0), EPERM);
    FAILS(kill(unhex(argument), SIGKILL), EPERM);
    CHECK(sem_open("/s", 0) == SEM_FAILED && errno == EACCES);
}

SANDBOX_CASE(a_process_has_the_rights_of_the_key_of_its_present_program, "signatures")
{
    pid_t sibling = start_and_hear("stuck", "pipe"), child;
    CHECK(sem_open("/s", O_CREAT, 0666, 0) != SEM_FAILED);
    if (!(child = vfork())) {
        CHECK(!kill(getppid(), 0) && !kill(sibling, 0));
        CHECK(!execl("/bin/stranger", "cases", "is_a_stranger_now", hex(sibling), NULL));
    }
    CHECK(finish(child) == 0 && !kill(sibling, SIGKILL));
}

/* For fork/test_forks.py: prints its policy, and becomes the first of a list of programs. */
ROLE(exec_a_chain)
{
    char *rest = strchr(argument, ',');
    dprintf(1, "%d", 1 + SPLIT_STACK);
    CHECK(getpid() == 2);
    if (rest)
        CHECK(!execl(strndup(argument, rest - argument), "cases", "exec_a_chain", rest + 1, NULL));
}
