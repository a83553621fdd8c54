#include "cases.h"

ROLE(exit_with) { exit(atoi(argument)); }
ROLE(print) { fputs(argument, stdout); }
ROLE(print_variable) { puts(getenv(argument) ? getenv(argument) : "unset"); }
ROLE(print_address) { printf("%p", (void *)__occlum_code_start); }
ROLE(is_child_of) { CHECK(getppid() == (pid_t)unhex(argument) && getpid() != getppid()); }
ROLE(is_closed) { FAILS(fcntl(atoi(argument), F_GETFD), EBADF); }
ROLE(is_open) { CHECK(fcntl(atoi(argument), F_GETFD) == 0); }
ROLE(null_store) { *(volatile int *)getenv("unset") = 1; }
ROLE(divide) { exit(getpid() / atoi(argument)); }
ROLE(trap) { __builtin_trap(); }
ROLE(aborts) { abort(); }
ROLE(until_end_of_input) { CHECK(holds(0, "")); }

ROLE(upper)
{
    for (int c; (c = getchar()) != EOF;)
        putchar(c >= 'a' && c <= 'z' ? c - 32 : c);
}

static int recurse(volatile char *previous)
{
    volatile char frame[256] = {previous[0]};
    return frame[1] ? 0 : recurse(frame) + frame[2];
}
ROLE(overflow_stack) { exit(recurse("")); }

static void *spin(void *unused)
{
    for (;;)
        __asm__ volatile("");
    return unused;
}

ROLE(stuck)
{
    int ends[2];
    CHECK(!pipe(ends));
    if (!strcmp(argument, "threads"))
        in_thread(spin, NULL), in_thread(spin, NULL);
    if (!strcmp(argument, "socket"))
        CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    ready();
    if (!strcmp(argument, "spin"))
        spin(NULL);
    while (!strcmp(argument, "calls"))
        getpid();
    if (!strcmp(argument, "sleep"))
        sleep(100000);
    if (!strcmp(argument, "poll"))
        poll(&(struct pollfd){ends[0], POLLIN}, 1, -1);
    if (!strcmp(argument, "futex"))
        syscall(SYS_futex, &(int){0}, 0, 0, NULL);
    holds(ends[0], "");
}

CASE(exit_statuses_reach_the_parent)
{
    CHECK(run("exit_with", "0") == 0 && run("exit_with", "42") == 42 && run("exit_with", "257") == 1);
    CHECK(run("is_child_of", hex(getpid())) == 0);
    FAILS(wait(NULL), ECHILD);
}

CASE(wait_selects_and_need_not_block)
{
    pid_t slow = start_and_hear("stuck", "pipe"), quick = start("exit_with", "7");
    siginfo_t info;
    CHECK(waitpid(slow, NULL, WNOHANG) == 0);
    CHECK(!waitid(P_ALL, 0, &info, WEXITED | WNOWAIT) && info.si_pid == quick && info.si_status == 7);
    CHECK(wait(NULL) == quick);
    pid_t group = ON_LINUX ? slow : -slow; /* Linux refuses setpgid on a child that has started */
    CHECK(!setpgid(slow, 0) == !ON_LINUX && !kill(group, SIGTERM) && waitpid(group, NULL, 0) == slow);
    FAILS(kill(slow, 0), ESRCH);
}

SANDBOX_CASE(there_is_no_ptrace, "Linux has ptrace") { FAILS(syscall(SYS_ptrace, 0), ENOSYS); }

CASE(file_actions_run_in_order)
{
    pid_t pid;
    posix_spawn_file_actions_t actions;
    write_file("/work/in", "quiet");
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, "/work");
    posix_spawn_file_actions_addopen(&actions, 0, "in", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, 9, "out", O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, 9, 1);
    posix_spawn_file_actions_addclose(&actions, 9);
    char *words[] = {"cases", "upper", NULL};
    CHECK(!posix_spawnp(&pid, "cases", &actions, NULL, words, NULL) && finish(pid) == 0);
    CHECK(holds(open("/work/out", O_RDONLY), "QUIET"));
    posix_spawn_file_actions_adddup2(&actions, 9, 1);
    CHECK(posix_spawn(&pid, "/bin/cases", &actions, NULL, words, NULL) == EBADF);
}

CASE(descriptors_are_inherited_unless_close_on_exec)
{
    CHECK(open("/dev/null", O_RDONLY) == 3 && open("/dev/null", O_RDONLY | O_CLOEXEC) == 4);
    CHECK(run("is_open", "3") == 0 && run("is_closed", "4") == 0);
    CHECK(!fcntl(3, F_SETFD, FD_CLOEXEC) && run("is_closed", "3") == 0);
}

ROLE(has_length) { CHECK(strlen(argument) == 100000 && argument[99999] == 'x'); }
CASE(arguments_may_be_long_but_not_endless)
{
    char *text = memset(calloc(4 << 20, 1), 'x', 100000);
    CHECK(run("has_length", text) == 0);
    FAILS(start("has_length", memset(text, 'x', 3 << 20)), E2BIG);
}

SANDBOX_CASE(only_signed_files_are_spawned, "signatures")
{
    FAILS(start_as("/bin/unsigned", "exit_with", "0", 0, 1), EACCES);
    FAILS(start_as("/bin/untrusted", "exit_with", "0", 0, 1), EACCES);
    FAILS(start_as("/bin/missing", "exit_with", "0", 0, 1), ENOENT);
    FAILS(start_as("/dev/zero", "exit_with", "0", 0, 1), EACCES);
    CHECK(finish(start_as("/bin/stranger", "exit_with", "5", 0, 1)) == 5);
}

/* The change keeps the size and the modification time, and comes at once or after a rest. */
SANDBOX_CASE(a_changed_file_is_not_served_from_the_cache, "signatures")
{
    char *bytes = map(4 << 20);
    ssize_t size = read(open("/bin/cases", O_RDONLY), bytes, 4 << 20);
    char *text = memmem(bytes, size, "QUIET", 5);
    for (int rest = 0; rest < 2; rest++) {
        struct stat status;
        int fd = open("/work/copy", O_WRONLY | O_CREAT, 0755);
        CHECK(write(fd, bytes, size) == size && !fstat(fd, &status));
        usleep(rest * 200000);
        for (int i = 0; i < 2; i++)
            CHECK(finish(start_as("/work/copy", "exit_with", "3", 0, 1)) == 3);
        CHECK(pwrite(fd, "X", 1, text - bytes) == 1);
        CHECK(!futimens(fd, (struct timespec[]){status.st_atim, status.st_mtim}));
        FAILS(start_as("/work/copy", "exit_with", "3", 0, 1), EACCES);
    }
}

SANDBOX_CASE(nor_is_one_changed_through_a_mapping, "signatures")
{
    char *bytes = map(4 << 20);
    ssize_t size = read(open("/bin/cases", O_RDONLY), bytes, 4 << 20);
    int fd = open("/work/copy", O_RDWR | O_CREAT, 0755);
    CHECK(size > 128 << 10 && !ftruncate(fd, size));
    char *mapped = memcpy(mmap(NULL, size, RW, MAP_SHARED, fd, 0), bytes, size);
    usleep(200000);
    CHECK(finish(start_as("/work/copy", "exit_with", "3", 0, 1)) == 3);
    *(char *)memmem(mapped, size, "QUIET", 5) = 'X';
    FAILS(start_as("/work/copy", "exit_with", "3", 0, 1), EACCES);
}

ROLE(erase_output)
{
    FAILS(ftruncate(1, 0), EINVAL);
    fcntl(1, F_SETFL, 0);
    CHECK(pwrite(1, "new", 3, 0) == 3);
}

ROLE(fault_with_a_full_log)
{
    static char block[PAGE];
    for (fcntl(2, F_SETFL, O_NONBLOCK); write(2, block, PAGE) > 0;) {}
    fcntl(2, F_SETFL, 0);
    __builtin_trap();
}

SANDBOX_CASE(code_is_placed_at_a_fresh_address, "a static program has a fixed address on Linux")
{
    char seen[6][32] = {{0}};
    int ends[2], repeats = 0;
    CHECK(!pipe(ends));
    for (int i = 0; i < 6; i++) {
        CHECK(!finish(start_as("/bin/cases", "print_address", NULL, 0, ends[1])));
        CHECK(read(ends[0], seen[i], 31) > 4);
        for (int j = 0; j < i; j++)
            CHECK((repeats += !strcmp(seen[i], seen[j])) < 2); /* one may be chance */
    }
}

CASE(a_process_that_faults_dies_alone)
{
    pid_t bystander = start_and_hear("stuck", "pipe");
    CHECK(run("null_store", NULL) == -SIGSEGV && run("overflow_stack", NULL) == -SIGSEGV);
    CHECK(run("divide", "0") == -SIGFPE && run("trap", NULL) == -SIGILL);
    CHECK(run("aborts", NULL) == -SIGABRT);
    CHECK(waitpid(bystander, NULL, WNOHANG) == 0);
}

CASE(a_process_is_killed_while_it_spins_or_blocks)
{
    const char *ways[] = {"spin", "calls", "threads", "sleep", "poll", "futex", "socket", "pipe"};
    for (int i = 0; i < 16; i++) {
        int signal = i % 2 ? SIGKILL : SIGTERM;
        pid_t pid = start_and_hear("stuck", ways[i / 2]);
        CHECK(!kill(pid, signal) && finish(pid) == -signal);
    }
}

ROLE(may_not_kill)
{
    FAILS(kill(unhex(argument), SIGKILL), EPERM);
    FAILS(kill(unhex(argument), SIGTERM), EPERM);
}

ROLE(notify_parent) { exit(kill(getppid(), SIGUSR1) ? errno : 0); }
ROLE(orphan_a_stuck_child) { printf("%d", start_and_hear("stuck", "pipe")); }

SANDBOX_CASE(a_process_can_kill_only_its_descendants, "confinement")
{
    pid_t sibling = start_and_hear("stuck", "pipe");
    CHECK(!run("may_not_kill", hex(getpid())) && !run("may_not_kill", hex(sibling)));
    sighold(SIGUSR1);
    CHECK(run("notify_parent", NULL) == 0);
    CHECK(finish(start_as("/bin/stranger", "notify_parent", NULL, 0, 1)) == EPERM);
    sigrelse(SIGUSR1);

    int ends[2];
    char orphan[16] = "";
    CHECK(!pipe(ends) && !finish(start_as("/bin/stranger", "orphan_a_stuck_child", NULL, 0, ends[1])));
    CHECK(read(ends[0], orphan, 15) > 0 && !close(ends[1]));
    CHECK(!kill(atoi(orphan), SIGKILL) && holds(ends[0], ""));
}

CASE(system_and_popen_use_the_signed_shell)
{
    char line[32];
    CHECK(WEXITSTATUS(system("cases exit_with 9")) == 9);
    FILE *output = popen("echo one two | cases upper", "r");
    CHECK(fgets(line, sizeof line, output) && !strcmp(line, "ONE TWO\n") && pclose(output) == 0);
}

ROLE(leave_an_orphan) { CHECK(start("upper", NULL) > 0); }
CASE(an_orphan_runs_on)
{
    int in[2], out[2];
    CHECK(!pipe2(in, O_CLOEXEC) && !pipe2(out, O_CLOEXEC));
    CHECK(!finish(start_as("/bin/cases", "leave_an_orphan", NULL, in[0], out[1])));
    CHECK(write(in[1], "on", 2) == 2 && !close(in[1]) && holds(out[0], "ON"));
}

/* ---- Roles for test_limits.py ---------------------------------------------------------------- */

ROLE(hog)
{
    int count = 0, ends[2];
    pthread_t thread;
    if (!strcmp(argument, "processes"))
        for (; start("until_end_of_input", NULL) > 0; count++) {}
    if (!strcmp(argument, "threads"))
        for (; !(errno = pthread_create(&thread, NULL, (void *(*)(void *))pause, NULL)); count++) {}
    if (!strcmp(argument, "descriptors"))
        for (; !pipe(ends); count += 2) {}
    if (!strcmp(argument, "files"))
        for (; open("/ro/text", O_RDONLY) >= 0; count++) {}
    if (!strcmp(argument, "memory"))
        for (; map(1 << 20) != MAP_FAILED; count++) {}
    if (!strcmp(argument, "mappings"))
        for (; mmap(0, PAGE, count % 2 ? RW : PROT_READ, MAP_PRIVATE | MAP_ANON, -1, 0) != MAP_FAILED;)
            count++;
    if (!strcmp(argument, "touched")) {
        /* Pages that were touched apart stay separate mappings on the host, once joined. */
        const int flags = MAP_PRIVATE | MAP_ANON | MAP_FIXED;
        for (char *at = region_end - (1 << 20); mmap(at -= 2 * PAGE, PAGE, RW, flags, -1, 0) == at; count++)
            if (*at = 1, mmap(at + PAGE, PAGE, RW, flags, -1, 0) == MAP_FAILED)
                break;
    }
    dprintf(1, "%d %d", count, errno);
    holds(0, "");
}

/* While a child holds all that it can get, its parent can still start another. */
ROLE(beside_a_hog)
{
    int in[2], out[2];
    char report[32] = "";
    CHECK(!pipe2(in, O_CLOEXEC) && !pipe2(out, O_CLOEXEC));
    CHECK(start_as("/bin/cases", "hog", argument, in[0], out[1]) > 0);
    CHECK(read(out[0], report, sizeof report - 1) > 0 && run("exit_with", "1") == 1);
    puts(report);
}

ROLE(crowd)
{
    int ends[2], count = atoi(argument);
    CHECK(!pipe2(ends, O_CLOEXEC));
    for (int i = 0; i < count; i++)
        CHECK(start_as("/bin/cases", "until_end_of_input", NULL, ends[0], 1) > 0);
    CHECK(waitpid(-1, NULL, WNOHANG) == 0 && !close(ends[1]));
    for (int status; count; count--)
        CHECK(wait(&status) > 0 && status == 0);
}

/* For each number on standard input, spawns so many and answers with how many started. */
ROLE(spawn_on_request)
{
    for (int count; scanf("%d", &count) == 1; fflush(stdout)) {
        int started = 0;
        for (int i = 0; i < count; i++) {
            pid_t pid = start_as(argument, i % 50 == 49 ? "aborts" : "exit_with", "0", 0, 1);
            started += pid > 0 && finish(pid) <= 0;
        }
        printf("%d\n", started);
    }
}
