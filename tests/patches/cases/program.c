/* program CASE. Its patches are in /p. conftest.py names the functions that are patchable. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <occlum/patch.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : failed(__LINE__, #condition))

static _Noreturn void failed(int line, const char *text)
{
    const char *why = dlerror();
    fprintf(stderr, "line %d: %s (%s)\n", line, text, why ? why : "");
    _exit(1);
}

static occlum_patch *apply(const char *path)
{
    occlum_patch *patch = occlum_patch_apply(path);
    CHECK(patch);
    return patch;
}

/* ---- What a compiler would like to assume ---------------------------------------------------- */

struct triple {
    long a, b, c;
};

static int never_written = 7;
__attribute__((unused)) static int never_read;
static _Thread_local int per_thread = 3;
int global_count, constructed;

OCCLUM_PATCHABLE static int marked(void) { return 1; }
int by_constant(void) { return 1; }
static int by_unused(int used, int unused) { (void)unused; return used; }
static inline void by_doing_nothing(void) { never_read = 1; }
static int by_twin(void) { return 1; }
static int by_tail(int x) { return by_unused(x, 5); }
static int by_recursion(int n) { return n ? by_recursion(n - 1) * by_recursion(0) % 99 + 1 : 1; }
static struct triple by_memory(struct triple t) { return t; }
static int by_loop(volatile int *n) { while (--*n > 0) {} return 1; }
static int by_jumping(jmp_buf *back) { (void)back; return 0; }
static int helper(int x) { return x + never_written; }
int (*volatile taken_earlier)(void) = by_twin;
int (*volatile helper_taken)(int) = helper;
__attribute__((noinline)) static int unlabelled(int x) { return x * global_count + per_thread++; }
int plain(int x) { return unlabelled(x); }

static double by_registers(long a, long b, long c, long d, long e, long f, long g, double h,
                           double i, double j, double k, double l, double m, double n, double o,
                           double p)
{
    return (double)(a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g) + 8 * h + 9 * i + 10 * j +
           11 * k + 12 * l + 13 * m + 14 * n + 15 * o + 16 * p;
}

static double by_variadic(int count, ...)
{
    va_list list;
    va_start(list, count);
    double sum = 0;
    while (count--) {
        sum += va_arg(list, int);
        sum += va_arg(list, double);
    }
    va_end(list);
    return sum;
}

/* Inline assembly that calls makes the rewriter treat the whole function as written by hand. */
static int by_hand(int x)
{
    int result;
    __asm__ volatile("sub $128,%%rsp\ncall abs@PLT\nadd $128,%%rsp\n"
                     ".section .rodata\n.long 1\n.previous"
                     : "=a"(result), "+D"(x)
                     :
                     : "rcx", "rdx", "rsi", "r8", "r9", "r10", "r11", "memory", "cc");
    return result;
}

__attribute__((flatten)) static int flattened(void) { return by_constant(); }

static void observe(const char *when)
{
    const int before = global_count;
    by_doing_nothing();
    const int change = global_count - before;
    static jmp_buf back;
    static volatile int jumped;
    jumped = 1;
    if (!setjmp(back))
        jumped = by_jumping(&back);
    const struct triple triple = by_memory((struct triple){1, 2, 3});
    printf("%s: %d %d %d %d %d %d %d %ld %d %d %g %g %d %d %d %d\n", when, marked(), flattened(),
           by_unused(1, 2), change, taken_earlier(), by_tail(1), by_recursion(2),
           triple.a * 100 + triple.b * 10 + triple.c, by_loop(&(int){3}), jumped,
           by_registers(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16),
           by_variadic(2, 1, 0.5, 2, 0.25), by_hand(1), never_written, per_thread, constructed);
}

static void calls(void)
{
    observe("before");
    occlum_patch *patch = apply("/p/calls");
    observe("applied");
    CHECK(!occlum_patch_revert(patch));
    observe("reverted");
    CHECK(apply("/p/calls") == patch);
    observe("again");
}

/* ---- Patches on patches: digit1, digit2 and digit3 append that digit to what lies below ------- */

void (*volatile inside)(void); /* they call this first */

int left(void) { return 9; }
int right(void) { return 9; }

static void stacks(void)
{
    occlum_patch *one = apply("/p/digit1"), *two = apply("/p/digit2"), *three = apply("/p/digit3");
    CHECK(left() == 9123 && right() == 9123);
    CHECK(!occlum_patch_revert(two) && left() == 913);
    CHECK(occlum_patch_revert(two) && strstr(dlerror(), "has not applied"));
    CHECK(occlum_patch_revert(NULL) && occlum_patch_revert((occlum_patch *)&two));
    CHECK(!occlum_patch_apply("/p/digit1") && strstr(dlerror(), "applied already"));
    CHECK(!occlum_patch_revert(one) && left() == 93);
    CHECK(apply("/p/digit1") == one && apply("/p/digit2") == two && right() == 9312);

    /* A patch's own call of a function that it replaces reaches the patches above it. */
    CHECK(!occlum_patch_revert(one) && !occlum_patch_revert(two) && !occlum_patch_revert(three));
    occlum_patch *below = apply("/p/calls");
    CHECK(by_constant() == 2 && apply("/p/digit1") && by_constant() == 81);
    CHECK(!occlum_patch_revert(below) && !occlum_patch_revert(one) && left() == 9);
}

static sem_t entered, may_leave;

static void wait_inside(void)
{
    inside = NULL;
    sem_post(&entered);
    sem_wait(&may_leave);
}

static void *call_left(void *result)
{
    *(int *)result = left();
    return NULL;
}

static void stays_inside(void)
{
    occlum_patch *one = apply("/p/digit1"), *two = apply("/p/digit2"), *three = apply("/p/digit3");
    pthread_t thread;
    int result;
    inside = wait_inside;
    CHECK(!pthread_create(&thread, NULL, call_left, &result) && !sem_wait(&entered));
    CHECK(!occlum_patch_revert(three) && !occlum_patch_revert(two) && left() == 91);
    CHECK(!sem_post(&may_leave) && !pthread_join(thread, NULL) && result == 913);
    CHECK(!occlum_patch_revert(one));
}

static void succeeds(pid_t child)
{
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && !status);
}

/* ---- Changes beside other threads ------------------------------------------------------------ */

enum { OLD, APPLYING, NEW, REVERTING, PHASES };
static atomic_long phase, met_a_change;
static atomic_bool is_over;

/* Within one change, what was seen once is never unseen. */
static void watch_pair(int (*first)(void), int (*second)(void))
{
    const long before = phase;
    const int a = first() != 9, b = second() != 9;
    if (phase != before)
        return;
    const long now = before % PHASES;
    CHECK(now == APPLYING ? a <= b : now == REVERTING ? a >= b : a == b && a == (now == NEW));
    if (a != b)
        met_a_change++;
}

static void on_signal(int number)
{
    (void)number;
    watch_pair(left, right);
}

static void *watch_pairs(void *backwards)
{
    while (!is_over)
        backwards ? watch_pair(right, left) : watch_pair(left, right);
    return NULL;
}

static void *toggle(void *rounds)
{
    for (long i = 0; i < (long)rounds && !is_over; i++) {
        phase++;
        occlum_patch *patch = apply("/p/digit1");
        phase += 2;
        CHECK(!occlum_patch_revert(patch));
        phase++;
        if ((long)rounds == LONG_MAX)
            usleep(1); /* or a fork might never get the lock */
    }
    return NULL;
}

static long mapped_pages(void)
{
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%ld", &pages) == 1 && !fclose(file));
    return pages;
}

static void hammer(long rounds)
{
    pthread_t threads[2];
    signal(SIGALRM, on_signal);
    for (long i = 0; i < 2; i++)
        CHECK(!pthread_create(&threads[i], NULL, watch_pairs, (void *)i));
    ualarm(500, 500);
    mapped_pages();
    toggle((void *)10);
    const long pages = mapped_pages();
    toggle((void *)rounds);
    CHECK(mapped_pages() <= pages + 8);
    is_over = true;
    for (int i = 0; i < 2; i++)
        CHECK(!pthread_join(threads[i], NULL));
    printf("%ld pairs of calls had a change between them\n", (long)met_a_change);
}

/* A child has its parent's patches, and can change its own, whatever another thread was doing. */
static void forks(long rounds)
{
    pthread_t thread;
    occlum_patch *two = apply("/p/digit2");
    CHECK(!pthread_create(&thread, NULL, toggle, (void *)LONG_MAX));
    while (rounds--) {
        const pid_t child = fork();
        if (!child) {
            const int was = left();
            CHECK((was == 92 || was == 921) && right() == was);
            CHECK(!occlum_patch_revert(two) && apply("/p/digit3"));
            CHECK(left() == (was == 92 ? 93 : 913));
            _exit(0);
        }
        succeeds(child);
    }
    is_over = true;
    CHECK(!pthread_join(thread, NULL) && left() == 92);
}

/* ---- For tests that act from outside --------------------------------------------------------- */

static void try_each(char **paths)
{
    for (; *paths; paths++) {
        occlum_patch *patch = occlum_patch_apply(*paths);
        printf("%d %d %d %s\n", left(), right(), constructed, patch ? "applied" : dlerror());
        CHECK(!patch || !occlum_patch_revert(patch));
    }
}

static void obey(void)
{
    for (char line[256]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        line[strcspn(line, "\n")] = 0;
        if (line[0] == '/')
            try_each((char *[]){line, NULL});
        else if (!strcmp(line, "end the thread"))
            pthread_exit(NULL);
        else if (!strcmp(line, "end the worker"))
            _exit(0);
        const pid_t worker = strcmp(line, "hand over to a worker") ? 0 : fork();
        if (worker)
            succeeds(worker);
        for (int fd = 3; !strcmp(line, "reuse descriptors") && fd < 300; fd++)
            CHECK(dup2(STDOUT_FILENO, fd) == fd);
        if (line[0] != '/')
            printf("%d %d\n", left(), right());
    }
}

int main(int argc, char **argv)
{
    const char *name = argv[1];
    const long rounds = argc > 2 ? atol(argv[2]) : 0;
    CHECK(!sem_init(&entered, 0, 0) && !sem_init(&may_leave, 0, 0));
    !strcmp(name, "calls")          ? calls()
    : !strcmp(name, "stacks")       ? stacks()
    : !strcmp(name, "stays_inside") ? stays_inside()
    : !strcmp(name, "hammer")       ? hammer(rounds)
    : !strcmp(name, "forks")        ? forks(rounds)
    : !strcmp(name, "try")          ? try_each(argv + 2)
    : !strcmp(name, "obey")         ? obey()
                                    : CHECK(!"known");
    return 0;
}
