/* A native program that starts ./probe in each way that the C library has. */
#define _GNU_SOURCE
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define WAY(call)                                                                                  \
    if (!vfork()) {                                                                                \
        call;                                                                                      \
        _exit(1);                                                                                  \
    }                                                                                              \
    wait(NULL)

int main(void)
{
    char *argv[] = {"name", "word", NULL}, *none[] = {NULL};
    pid_t pid;
    setenv("PATH", "/nonexistent:.", 1);
    WAY(execv("probe", argv));
    WAY(execve("./probe", argv, none));
    WAY(execvp("probe", argv));
    WAY(execvpe("probe", argv, none));
    WAY(execl("./probe", "name", "word", NULL));
    WAY(execlp("probe", "name", "word", NULL));
    WAY(execle("./probe", "name", "word", NULL, none));
    posix_spawn(&pid, "./probe", NULL, NULL, argv, none);
    wait(NULL);
    posix_spawnp(&pid, "probe", NULL, NULL, argv, none);
    wait(NULL);
    return system("./probe");
}
