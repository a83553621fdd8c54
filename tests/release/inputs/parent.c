/* A thread spawns the program named; a signal and a semaphore say when it has ended. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

static sem_t done;
static int status = -1;
static volatile sig_atomic_t caught;

static void handler(int number)
{
    caught = number;
    sem_post(&done);
}

static void *start(void *path)
{
    pid_t pid;
    if (!posix_spawn(&pid, path, NULL, NULL, (char *[]){"hello", "child", NULL}, (char *[]){NULL}))
        waitpid(pid, &status, 0);
    raise(SIGUSR1);
    return realloc(malloc(1 << 20), 4 << 20);
}

int main(int argc, char **argv)
{
    pthread_t thread;
    void *memory;
    signal(SIGUSR1, handler);
    if (argc != 2 || sem_init(&done, 0, 0) || pthread_create(&thread, NULL, start, argv[1]))
        return 1;
    if (sem_wait(&done) || pthread_join(thread, &memory) || !memory)
        return 2;
    FILE *file = fopen("/work/written", "w");
    return !file || fprintf(file, "signal %d, status %d", caught, status) < 0 || fclose(file);
}
