/* Does what its first argument says. */
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

static volatile char mark[] = "mark-1"; /* a test edits it in the file */

static void on_signal(int number)
{
    _exit(number);
}

int main(int argc, char **argv)
{
    const char *what = argc > 1 ? argv[1] : "arguments";
    if (!strcmp(what, "mark"))
        return puts((const char *)mark) < 0;
    if (!strcmp(what, "input"))
        return getchar();
    if (!strcmp(what, "abort"))
        abort();
    if (!strcmp(what, "environment")) {
        for (char **entry = environ; *entry; entry++)
            puts(*entry);
        return 0;
    }
    if (!strcmp(what, "open")) {
        for (int i = 2; i + 1 < argc; i += 2)
            putchar(fopen(argv[i], argv[i + 1]) ? 'y' : 'n');
        return 0;
    }
    if (!strcmp(what, "wait")) {
        signal(SIGTERM, on_signal);
        puts("ready");
        fflush(stdout);
        for (;;)
            pause();
    }
    if (!strcmp(what, "exec")) {
        execv(argv[2], argv + 2);
        perror("exec");
        return 99;
    }
    if (!strcmp(what, "spawn")) {
        int pid, status;
        if (posix_spawn(&pid, argv[2], NULL, NULL, argv + 2, environ) || wait(&status) != pid)
            return 99;
        return WEXITSTATUS(status);
    }
    for (int i = 0; i < argc; i++)
        printf("[%s]", argv[i]);
    return 0;
}
