/*
 * ordinary SELF: threads do what depends on code addresses, until the input ends. It prints how
 * many rounds each made, and aborts at the first wrong result. Linux runs it too.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static char *self;
static atomic_bool ending;

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static void sorts(void)
{
    int numbers[101];
    char text[32];
    for (int i = 0; i < 101; i++)
        numbers[i] = i * 37 % 101;
    qsort(numbers, 101, sizeof *numbers, compare);
    for (int i = 0; i < 101; i += 10) {
        snprintf(text, sizeof text, "%.2Lf", numbers[i] / 4.0L);
        assert(strtod(text, NULL) == i / 4.0);
    }
}

static int (*volatile descend)(int, sigjmp_buf);

static int down(int depth, sigjmp_buf out)
{
    if (depth)
        return descend(depth - 1, out) + 1;
    sched_yield();
    if (out)
        siglongjmp(out, 5);
    return 0;
}

static void longjmps(void)
{
    sigjmp_buf out;
    switch (sigsetjmp(out, 1)) {
    case 0:
        assert(down(300, NULL) == 300);
        down(50, out);
        abort();
    case 5:
        return;
    }
    abort();
}

static _Thread_local char *page;
static _Thread_local volatile int nested;

static void on_user(int signal) { nested += down(signal, NULL); }

static void on_fault(int signal)
{
    assert(signal == SIGSEGV && !raise(SIGUSR1) && !mprotect(page, 4096, PROT_READ | PROT_WRITE));
}

static void faults(void)
{
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    nested = 0;
    assert(++*(volatile char *)page == 1 && nested == SIGUSR1 && !munmap(page, 4096));
}

static void clean_up(void *flag) { *(int *)flag = 1; }

static void *sleeps(void *flag)
{
    pthread_cleanup_push(clean_up, flag);
    for (;;)
        usleep(100);
    pthread_cleanup_pop(0);
    return NULL;
}

static void cancellations(void)
{
    pthread_t thread;
    void *result;
    int cleaned = 0;
    assert(!pthread_create(&thread, NULL, sleeps, &cleaned));
    usleep(300);
    assert(!pthread_cancel(thread) && !pthread_join(thread, &result));
    assert(result == PTHREAD_CANCELED && cleaned);
}

static void reap(pid_t child)
{
    int status;
    assert(child > 0 && waitpid(child, &status, 0) == child && status == 7 << 8);
}

static void children(void)
{
    char *const arguments[] = {self, NULL};
    pid_t child = fork();
    if (!child) {
        longjmps();
        faults();
        execv(self, arguments);
        abort();
    }
    reap(child);
    if (!(child = vfork())) {
        execv(self, arguments);
        _exit(1);
    }
    reap(child);
    assert(!posix_spawn(&child, self, NULL, NULL, arguments, environ));
    reap(child);
}

static struct job {
    const char *name;
    void (*round)(void);
    long rounds;
    pthread_t thread;
} jobs[] = {
#define JOB(function) {.name = #function, .round = function}
    JOB(sorts), JOB(longjmps), JOB(faults), JOB(cancellations), JOB(children),
};
enum { JOBS = sizeof jobs / sizeof *jobs };

static void *work(void *argument)
{
    for (struct job *job = argument; !ending || job->rounds < 3; job->rounds++)
        job->round();
    return NULL;
}

int main(int argc, char **argv)
{
    descend = down;
    if (argc < 2)
        return sorts(), longjmps(), 7;
    self = argv[1];
    signal(SIGUSR1, on_user);
    signal(SIGSEGV, on_fault);
    for (int i = 0; i < JOBS; i++)
        assert(!pthread_create(&jobs[i].thread, NULL, work, &jobs[i]));
    assert(!read(0, &(char){0}, 1));
    ending = 1;
    for (int i = 0; i < JOBS; i++) {
        assert(!pthread_join(jobs[i].thread, NULL));
        printf("%s %ld\n", jobs[i].name, jobs[i].rounds);
    }
}
