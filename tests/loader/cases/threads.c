#include "cases.h"

#include <fenv.h>
#include <semaphore.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static __thread long own = 7;
static long shared;

static void *count(void *step)
{
    CHECK(own == 7);
    for (int i = 0; i < 5000; i++) {
        own += (long)step;
        pthread_mutex_lock(&mutex);
        shared++;
        pthread_mutex_unlock(&mutex);
    }
    return (void *)own;
}

CASE(threads_share_memory_but_not_thread_locals)
{
    pthread_t threads[8];
    for (long i = 0; i < 8; i++)
        threads[i] = in_thread(count, (void *)i);
    for (long i = 0; i < 8; i++)
        CHECK((long)join(threads[i]) == 7 + 5000 * i);
    CHECK(shared == 40000 && own == 7);
}

static void *await_start(void *unused)
{
    pthread_mutex_lock(&mutex);
    while (!shared)
        pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex);
    return unused;
}

CASE(condition_variables_wake_and_time_out)
{
    pthread_t threads[40];
    struct timespec deadline;
    for (int i = 0; i < 40; i++)
        threads[i] = in_thread(await_start, NULL);
    pthread_mutex_lock(&mutex);
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += (deadline.tv_nsec += 10000000) / 1000000000;
    deadline.tv_nsec %= 1000000000;
    while (pthread_cond_timedwait(&changed, &mutex, &deadline) != ETIMEDOUT) {}
    shared = 1;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    for (int i = 0; i < 40; i++)
        join(threads[i]);
}

static sem_t done;
static void *post(void *unused) { return sem_post(&done), unused; }

CASE(detached_threads_free_their_own_stacks)
{
    sem_init(&done, 0, 0);
    for (int i = 0; i < 300; i++)
        CHECK(!pthread_detach(in_thread(post, NULL)) && !sem_wait(&done));
}

static void *block(void *fd) { return holds(*(int *)fd, ""), NULL; }

CASE(a_thread_is_cancelled_before_or_while_it_blocks)
{
    int ends[2];
    CHECK(!pipe(ends));
    for (int i = 0; i < 100; i++) {
        pthread_t thread = in_thread(block, ends);
        if (i % 4 == 0)
            usleep(200);
        CHECK(!pthread_cancel(thread) && join(thread) == PTHREAD_CANCELED);
    }
}

static void *outlive(void *first) { join(first), exit(6); }
ROLE(first_thread_leaves) { in_thread(outlive, (void *)pthread_self()), pthread_exit(NULL); }
static void *crash(void *null) { return *(void *volatile *)null; }
ROLE(second_thread_faults) { join(in_thread(crash, NULL)); }

CASE(a_process_outlives_its_first_thread_but_no_fault)
{
    CHECK(run("first_thread_leaves", NULL) == 6 && run("second_thread_faults", NULL) == -SIGSEGV);
}

static void *rounding(void *unused) { return (void *)(long)fegetround(); }

CASE(a_thread_inherits_the_rounding_mode)
{
    CHECK(!fesetround(FE_UPWARD) && (long)join(in_thread(rounding, NULL)) == FE_UPWARD);
}

static void *take_fs(void *base) { return (void *)(syscall(SYS_arch_prctl, 0x1002, base) ? (long)errno : 0); }

SANDBOX_CASE(two_threads_cannot_share_an_fs_base, "the gate finds a thread by its FS base")
{
    void *base;
    CHECK(!syscall(SYS_arch_prctl, 0x1003, &base) && !take_fs(base));
    CHECK((long)join(in_thread(take_fs, base)) == EPERM);
    int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
    FAILS(syscall(SYS_clone, flags | CLONE_SETTLS, map(PAGE) + PAGE, 0, 0, base), EPERM);
    FAILS(syscall(SYS_clone, flags, map(PAGE) + PAGE, 0, 0, 0), EINVAL);
    FAILS(syscall(SYS_arch_prctl, 0x1001 /* ARCH_SET_GS */, base), EINVAL);
}
