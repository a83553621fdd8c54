/* Thread-local data, calls from many threads, and forks. */
#include "cases.h"

#include <signal.h>
#include <stdint.h>
#include <time.h>

static void *state;
static sem_t go, done;

static void *use_fresh_data(void *unused)
{
    char *zeros = CALL(char *, state, "block_of_zeros");
    CHECK((uintptr_t)zeros % 256 == 0 && !zeros[0] && !memcmp(zeros, zeros + 1, 2999));
    memset(zeros, 1, 3000);
    CHECK(!strcmp(*SYMBOL(char **, state, "relocated"), "text"));
    in_program = 100;
    CHECK(CALL(int, state, "next_number") == 106 && *SYMBOL(int *, state, "number") == 6);
    CHECK(dlsym(RTLD_DEFAULT, "in_program") == &in_program);
    return unused;
}

static void *use_when_told(void *unused)
{
    while (!sem_wait(&go))
        use_fresh_data(NULL), sem_post(&done);
    return unused;
}

static void on_timer(union sigval unused)
{
    use_fresh_data(unused.sival_ptr);
    sem_post(&done);
}

CASE(thread_local)
{
    static _Alignas(4096) char stack[1 << 17];
    pthread_t early;
    pthread_attr_t own_stack;
    timer_t timer;
    struct sigevent notice = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = on_timer};
    is_quiet = 1;
    CHECK(!sem_init(&go, 0, 0) && !sem_init(&done, 0, 0) && !pthread_attr_init(&own_stack));
    CHECK(!pthread_attr_setstack(&own_stack, stack, sizeof stack));
    CHECK(!pthread_create(&early, &own_stack, use_when_told, NULL));
    CHECK(!timer_create(CLOCK_MONOTONIC, &notice, &timer));
    for (int round = 0; round < 3; round++) {
        state = load("state", 0);
        use_fresh_data(NULL);
        in_thread(use_fresh_data, NULL);
        CHECK(!sem_post(&go) && !sem_wait(&done));
        for (int again = 0; again < 2; again++) /* musl uses one thread for both */
            CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL) &&
                  !sem_wait(&done));
        CHECK(CALL(int, state, "next_number") == 107);
        unload(state);
    }
}

/* Copies of one module, whose blocks must not meet as they come and go. */
CASE(many_blocks)
{
    enum { COPIES = 6 };
    void *copies[COPIES] = {0};
    is_quiet = 1;
    for (int round = 0; round < 40; round++) {
        const int i = rand() % COPIES;
        char name[] = "state0";
        name[5] += i;
        if (copies[i]) {
            const char *zeros = CALL(char *, copies[i], "block_of_zeros");
            CHECK(zeros[0] == 1 && zeros[2999] == 1 && CALL(int, copies[i], "next_number") == 107);
            unload(copies[i]);
            copies[i] = NULL;
        } else {
            state = copies[i] = load(name, 0);
            use_fresh_data(NULL);
        }
    }
}

static void *churn(void *rounds)
{
    static const char *const names[] = {"top", "left", "a", "ring2", "state"};
    unsigned seed = (unsigned)(uintptr_t)&seed;
    for (long i = 0; i < (long)rounds; i++) {
        const int which = rand_r(&seed) % 5;
        void *handle = load(names[which], 0);
        Dl_info info;
        if (which == 4) {
            CHECK(CALL(int, handle, "next_number") > 5);
        } else {
            ANSWERS(handle, "who", names[which]);
            CHECK(dladdr(CALL(const char *, handle, "ask"), &info));
        }
        CHECK(count_modules() > 1);
        unload(handle);
    }
    return NULL;
}

/* With a second argument, each of as many forks does the same. */
CASE(concurrent)
{
    pthread_t threads[4];
    const int before = count_modules();
    is_quiet = 1;
    for (int i = 0; i < 4; i++)
        CHECK(!pthread_create(&threads[i], NULL, churn, (void *)atol(arguments[0])));
    for (int forks = arguments[1] ? atoi(arguments[1]) : 0; forks--;) {
        pid_t child = fork();
        if (!child) {
            churn((void *)3);
            exit(0);
        }
        wait_for(child);
    }
    for (int i = 0; i < 4; i++)
        CHECK(!pthread_join(threads[i], NULL));
    CHECK(count_modules() == before);
}

CASE(fork)
{
    void *a = load("a", 0);
    ++*SYMBOL(int *, a, "counter");
    pid_t child = fork();
    if (!child) {
        CHECK(*SYMBOL(int *, a, "counter") == 1);
        unload(a);
        load("b", 0);
        exit(0);
    }
    wait_for(child);
    step();
    ANSWERS(a, "ask", "a");
    CHECK(!is_loaded("b"));
}

static char pause_at;

static void pause_once(char kind, const char *name)
{
    if (kind == pause_at && !strcmp(name, "a"))
        CHECK(!sem_post(&done) && !sem_wait(&go));
}

static void *load_and_unload(void *unused)
{
    unload(load("a", 0));
    return unused;
}

/* Another thread is in a constructor or a destructor all the while. */
CASE(fork_meanwhile)
{
    pthread_t thread;
    is_quiet = 1;
    void *base = load("base", 0);
    pause_at = *arguments[0];
    on_event = pause_once;
    CHECK(!sem_init(&go, 0, 0) && !sem_init(&done, 0, 0));
    CHECK(!pthread_create(&thread, NULL, load_and_unload, NULL) && !sem_wait(&done));
    pid_t child = fork();
    if (!child) {
        is_quiet = 0;
        ANSWERS(base, "ask", "base");
        unload(load("b", 0));
        _exit(0);
    }
    wait_for(child);
    CHECK(!sem_post(&go) && !pthread_join(thread, NULL) && !is_loaded("a"));
}

static void pause_in_state(char kind, const char *name)
{
    if (kind == '-' && !strcmp(name, "state"))
        CHECK(!sem_post(&done) && !sem_wait(&go));
}

static void *close_state(void *handle)
{
    unload(handle);
    return NULL;
}

/* The child unloads what the other thread was destructing, so its handlers must go first. */
CASE(fork_in_the_middle_of_a_close)
{
    pthread_t thread;
    is_quiet = 1;
    on_event = pause_in_state;
    CHECK(!sem_init(&go, 0, 0) && !sem_init(&done, 0, 0));
    CHECK(!pthread_create(&thread, NULL, close_state, load("state", 0)) && !sem_wait(&done));
    pid_t child = fork();
    if (!child) {
        is_quiet = 0;
        unload(load("b", 0));
        if ((child = fork()))
            wait_for(child);
        exit(0);
    }
    wait_for(child);
    CHECK(!sem_post(&go) && !pthread_join(thread, NULL));
}

static pid_t forked;

static void fork_once(char kind, const char *name)
{
    if (kind == '+' && !strcmp(name, "base") && (forked = fork()))
        wait_for(forked);
}

CASE(fork_from_constructor)
{
    on_event = fork_once;
    unload(load("left", 0));
    step();
}

static long mapped_bytes(long *count)
{
    unsigned long start, end, total = 0;
    FILE *maps = must(fopen("/proc/self/maps", "r"));
    for (*count = 0; fscanf(maps, "%lx-%lx%*[^\n]", &start, &end) == 2; ++*count)
        total += end - start;
    fclose(maps);
    return (long)total;
}

/* Twice prints the bytes mapped, the mappings and a free descriptor, and awaits a byte. */
CASE(leaks)
{
    is_quiet = 1;
    for (int half = 0; half < 2; half++) {
        for (int rounds = atoi(arguments[half]); rounds--;) {
            void *left = load("left", RTLD_GLOBAL);
            state = load("state", 0);
            use_fresh_data(NULL);
            in_thread(use_fresh_data, NULL);
            CHECK(!dlopen("./libbroken.so", RTLD_NOW));
            unload(left);
            unload(state);
        }
        long count, bytes = mapped_bytes(&count);
        const int fd = dup(1);
        close(fd);
        dprintf(1, "%ld %ld %d\n", bytes, count, fd);
        CHECK(read(0, &count, 1) == 1);
    }
}
