/*
 * careless_host MODE TRUST PROGRAM: a host that was written with no thought of policy 2.
 *
 *   signals   handles every signal with no alternate stack, before and after the runtime is made.
 *             For each byte of input it sends them all to each of its threads, and writes a byte.
 *   replace   replaces one of the runtime's handlers
 *   zero      maps address 0
 *   none      does none of these
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <occlum_runtime.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void handler(int signal) { (void)signal; }

static int is_the_runtimes(int number)
{
    return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE ||
           number == SIGTRAP || number == SIGURG;
}

static void signal_every_thread(void)
{
    DIR *threads = opendir("/proc/self/task");
    for (const struct dirent *entry; (entry = readdir(threads));)
        for (int number = 1; number <= SIGRTMIN; number++)
            if (number != SIGKILL && number != SIGSTOP && (number < 32 || number == SIGRTMIN))
                tgkill(getpid(), atoi(entry->d_name), number);
    closedir(threads);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    const int signals = !strcmp(argv[1], "signals");
    for (int number = 1; signals && number < NSIG; number++)
        if (is_the_runtimes(number) || number % 2)
            signal(number, handler);
    occlum_error error;
    occlum_runtime *runtime = occlum_runtime_new(argv[2], &error);
    if (!runtime)
        return 3;
    if (!strcmp(argv[1], "replace"))
        signal(SIGURG, handler);
    if (!strcmp(argv[1], "zero") &&
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
        return 4;

    int status, pid = occlum_start(runtime, &(occlum_launch){.path = argv[3]}, &error);
    for (int number = 1; signals && number < NSIG; number++)
        if (!is_the_runtimes(number))
            signal(number, handler);
    while (signals && getchar() != EOF) {
        signal_every_thread();
        putchar('!');
        fflush(stdout);
    }
    if (pid < 0)
        printf("%s: %s\n", error.refused ? "refused" : "failed", error.message);
    else if (!occlum_wait(runtime, pid, &status))
        printf("status %d\n", status);
    occlum_runtime_free(runtime);
    return 0;
}
