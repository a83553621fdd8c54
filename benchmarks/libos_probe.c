/* The same source runs on Linux and in the sandbox. Each test prints nanoseconds per operation. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static _Alignas(4096) char block[1 << 20];

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void spawn_and_wait(char *path)
{
    pid_t pid;
    int status;
    if (posix_spawn(&pid, path, NULL, NULL, (char *[]){path, NULL}, NULL) ||
        waitpid(pid, &status, 0) != pid || status)
        abort();
}

/* The child runs the program, or exits at once if there is none. */
static void fork_and_wait(char *path)
{
    int status;
    pid_t pid = fork();
    if (!pid)
        _exit(path ? execv(path, (char *[]){path, NULL}) : 0);
    if (pid < 0 || waitpid(pid, &status, 0) != pid || status)
        abort();
}

/* Maps some mebibytes and writes to the first few before each fork. Only the forks are timed. */
static double fork_with_memory(long count, size_t mapped, size_t written)
{
    double total = 0;
    char *area = mmap(NULL, mapped << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    for (long i = 0; i < count; i++) {
        memset(area, i + 1, written << 20);
        double start = now();
        fork_and_wait(NULL);
        total += now() - start;
    }
    return total / count;
}

/* Writes `count` blocks to a child process, which reads blocks of the same size. */
static void through_pipe(char *self, char *size_text, long count)
{
    pid_t pid;
    int ends[2], status;
    posix_spawn_file_actions_t actions;
    if (pipe2(ends, O_CLOEXEC) || posix_spawn_file_actions_init(&actions) ||
        posix_spawn_file_actions_adddup2(&actions, ends[0], 0) ||
        posix_spawn(&pid, self, &actions, NULL, (char *[]){self, "drain", "0", size_text, NULL},
                    NULL))
        abort();
    for (long size = atol(size_text); count; count--)
        if (write(ends[1], block, size) != size)
            abort();
    if (close(ends[1]) || waitpid(pid, &status, 0) != pid || status)
        abort();
}

/*
 * probe call COUNT | probe spawn COUNT PATH | probe fork COUNT [PATH] | probe pipe COUNT SIZE |
 * probe memory COUNT MAPPED WRITTEN
 */
int main(int argc, char **argv)
{
    long count = argc > 2 ? atol(argv[2]) : 0;
    const char *test = argc > 2 ? argv[1] : "";
    if (!strcmp(test, "memory"))
        return printf("%f\n", fork_with_memory(count, atol(argv[3]), atol(argv[4]))) < 0;
    if (!strcmp(test, "fork"))
        fork_and_wait(argv[3]);
    else
        memset(block, 1, sizeof block);
    if (!strcmp(test, "drain")) {
        for (long size = atol(argv[3]); read(0, block, size) > 0;) {}
        return 0;
    }
    if (!strcmp(test, "spawn"))
        spawn_and_wait(argv[3]); /* fills the cache, on either side */

    double start = now();
    if (!strcmp(test, "call"))
        for (long i = 0; i < count; i++)
            getpid();
    else if (!strcmp(test, "spawn"))
        for (long i = 0; i < count; i++)
            spawn_and_wait(argv[3]);
    else if (!strcmp(test, "fork"))
        for (long i = 0; i < count; i++)
            fork_and_wait(argv[3]);
    else if (!strcmp(test, "pipe"))
        through_pipe(argv[0], argv[3], count);
    else
        return 2;
    printf("%f\n", (now() - start) / count);
}
