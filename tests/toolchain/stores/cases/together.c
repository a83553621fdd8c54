/* Threads, signals and fork, while pages come and go. */
#include "cases.h"

#include <sched.h>
#include <semaphore.h>
#include <setjmp.h>
#include <sys/time.h>

enum { THREADS = 6, PAGES = 12 };

static struct shared {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    pthread_barrier_t start;
    long turn, locked;
    struct {
        _Atomic long atomic;
        long own[THREADS];
        char rest[PAGE - 8 - 8 * THREADS];
    } pages[PAGES];
} *shared;
static long rounds;

static void *work(void *argument)
{
    long self = (long)argument;
    pthread_barrier_wait(&shared->start);
    for (long i = 0; i < rounds * PAGES; i++) {
        shared->pages[(i + self) % PAGES].atomic++;
        ++*(volatile long *)&shared->pages[i * 5 % PAGES].own[self];
        char *block = malloc(1 + i % 300);
        *block = 1;
        pthread_mutex_lock(&shared->mutex);
        shared->locked += *(volatile char *)block;
        pthread_mutex_unlock(&shared->mutex);
        free(block);
    }
    pthread_mutex_lock(&shared->mutex);
    while (shared->turn != self)
        pthread_cond_wait(&shared->changed, &shared->mutex);
    shared->turn++;
    pthread_cond_broadcast(&shared->changed);
    pthread_mutex_unlock(&shared->mutex);
    return NULL;
}

CASE(threads)
{
    pthread_t all[THREADS];
    shared = in_store(arguments[0], sizeof *shared);
    rounds = atol(arguments[1]);
    pthread_barrier_init(&shared->start, NULL, THREADS);
    for (long i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&all[i], NULL, work, (void *)i));
    for (int i = 0; i < THREADS; i++)
        pthread_join(all[i], NULL);
    CHECK(shared->locked == THREADS * rounds * PAGES && shared->turn == THREADS);
    for (int page = 0; page < PAGES; page++)
        for (int i = 0; i < THREADS; i++)
            CHECK(shared->pages[page].atomic == THREADS * rounds &&
                  shared->pages[page].own[i] == rounds);
}

static volatile long *counters;
static volatile long handled;
static volatile int stop;

static void touch_all(int number)
{
    (void)number;
    for (int page = 1; page <= PAGES; page++)
        counters[page * PAGE / sizeof(long)]++;
    handled++;
}

/* The loop spends its time between a translation and the access, while a handler evicts all else.
 */
CASE(signals)
{
    counters = in_store(arguments[0], (PAGES + 1) * PAGE);
    take_signal_stack();
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = touch_all, .sa_flags = SA_ONSTACK}, NULL);
    long count = 0, wanted = atol(arguments[1]), before = -1;
    for (; handled < wanted; count++) {
        if (before != handled) {
            before = handled;
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 50}}, NULL);
        }
        __asm__ volatile("incq %0" : "+m"(counters[0]));
    }
    signal(SIGALRM, SIG_IGN);
    CHECK(counters[0] == count);
    for (int page = 1; page <= PAGES; page++)
        CHECK(counters[page * PAGE / sizeof(long)] == handled);
}

static sigjmp_buf way_out;

static void leave(int number)
{
    touch_all(number);
    siglongjmp(way_out, 1);
}

CASE(jumps_from_handlers)
{
    counters = in_store("paging", (PAGES + 1) * PAGE);
    signal(SIGUSR1, leave);
    sigsetjmp(way_out, 1);
    if (handled < 100)
        raise(SIGUSR1);
    CHECK(counters[PAGE / sizeof(long)] == 100);
}

static void *spin(void *argument)
{
    long count = 0;
    for (volatile long *counter = argument; !stop; count++)
        ++*counter;
    return (void *)count;
}

/* The heap outgrows its cache while a thread is in a loop that checked its pointer long before. */
CASE(leaving_home)
{
    volatile long *counter = calloc(1, sizeof *counter);
    pthread_t thread;
    void *count;
    CHECK(!pthread_create(&thread, NULL, spin, (void *)counter));
    while (!*counter)
        sched_yield();
    for (int round = 0; round < 20; round++) {
        volatile char *block = malloc(1 << 20);
        for (int i = 0; i < 1 << 20; i += PAGE)
            block[i] = (char)(i / PAGE);
        sched_yield();
        for (int i = 0; i < 1 << 20; i += PAGE)
            CHECK(block[i] == (char)(i / PAGE));
    }
    stop = 1;
    pthread_join(thread, &count);
    CHECK(*counter == (long)count);
}

static void *wait_in_read(void *descriptor)
{
    read((int)(long)descriptor, malloc(1 << 20), 1 << 20);
    return NULL;
}

CASE(cancelling)
{
    int ends[2];
    CHECK(!pipe(ends));
    for (int i = 0; i < 20; i++) {
        pthread_t thread;
        void *result;
        CHECK(!pthread_create(&thread, NULL, wait_in_read, (void *)(long)ends[0]));
        usleep(i * 100);
        CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) &&
              result == PTHREAD_CANCELED);
    }
}

static void notice(union sigval done)
{
    touch_all(0);
    sem_post(done.sival_ptr);
}

CASE(timer_thread)
{
    counters = in_store("paging", (PAGES + 1) * PAGE);
    sem_t *done = malloc(sizeof *done);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_value.sival_ptr = done};
    event.sigev_notify_function = notice;
    timer_t timer;
    CHECK(!sem_init(done, 0, 0) && !timer_create(CLOCK_MONOTONIC, &event, &timer));
    long count = 0;
    for (int i = 0; i < 20; i++) {
        CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 1000}}, NULL));
        for (int spins = 0; spins < 10000; spins++, count++)
            counters[0]++;
        CHECK(!sem_wait(done));
    }
    CHECK(counters[0] == count && counters[PAGE / sizeof(long)] == 20);
}

static void stamp(volatile long *words, long generation, int first, int last)
{
    for (int page = first; page < last; page++)
        words[page * PAGE / sizeof(long)] = generation;
}

/* Each fork leaves some pages in a file of their own, and there are more forks than files. */
CASE(forks)
{
    enum { FORKS = 12, EACH = 6, ALL = FORKS * EACH };
    volatile long *words = in_store(arguments[0], ALL * PAGE);
    pid_t children[FORKS];
    int ends[2];
    CHECK(!pipe(ends));
    for (int generation = 0; generation < FORKS; generation++) {
        stamp(words, generation, generation * EACH, ALL);
        if ((children[generation] = fork()))
            continue;
        close(ends[1]);
        CHECK(!read(ends[0], &(char){0}, 1));
        for (int page = 0; page < ALL; page++)
            CHECK(words[page * PAGE / sizeof(long)] ==
                  (page / EACH < generation ? page / EACH : generation));
        stamp(words, -1, 0, ALL);
        _exit(0);
    }
    close(ends[1]);
    for (int i = 0; i < FORKS; i++)
        CHECK(!ending_of(children[i]));
    for (int page = 0; page < ALL; page++)
        CHECK(words[page * PAGE / sizeof(long)] == page / EACH);
}

static int child(void *unused) { return !!unused; }

CASE(refusals)
{
    pthread_attr_t attributes;
    char *ordinary = in_store("none", 65536);
    pthread_attr_init(&attributes);
    CHECK(!pthread_attr_setstack(&attributes, ordinary, 65536));
    CHECK(pthread_attr_setstack(&attributes, malloc(65536), 65536) == EINVAL);
    CHECK(clone(child, ordinary + 65536, SIGCHLD, NULL) == -1 && errno == ENOSYS);
    void *page = aligned_alloc(PAGE, PAGE);
    CHECK(mprotect(page, PAGE, PROT_NONE) && madvise(page, PAGE, MADV_DONTNEED) &&
          munmap(page, PAGE));
}
