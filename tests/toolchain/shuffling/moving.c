/*
 * Each case keeps an address of code across a shuffle, in one of the ways that C has. Natively the
 * call that shuffles fails, and the cases still hold.
 */
#define _GNU_SOURCE
#include <alloca.h>
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <unwind.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__))
#define APART __attribute__((noipa))

static void fail(int line)
{
    fprintf(stderr, "line %d\n", line);
    _exit(1);
}

static APART void shuffle(void)
{
#ifdef __GLIBC__
    CHECK(syscall(1043) == -1 && errno == ENOSYS);
#else
    CHECK(syscall(1043) == 0);
#endif
}

static int lies_in(const void *address, void (*function)(void))
{
    return (size_t)address - (size_t)function < 512;
}

static APART int deep(int depth)
{
    if (!depth)
        return shuffle(), 0;
    volatile int kept = depth;
    const int below = deep(depth - 1);
    return kept + below;
}

static void return_addresses(void) { CHECK(deep(1000) == 500500); }

static int descending(const void *one, const void *other)
{
    shuffle();
    return *(const int *)other - *(const int *)one;
}

static void pointers(void)
{
    int (*volatile before)(const void *, const void *) = descending;
    int values[] = {2, 3, 1};
    qsort(values, 3, sizeof *values, before);
    CHECK(before == descending && values[0] == 3 && values[2] == 1);
}

static volatile int total;

/* Its cases are so short that their labels would be too close. */
static APART int fall_through(int from, int sum)
{
#define CASE(n)                                                                                    \
    case n:                                                                                        \
        __asm__ volatile("inc %0" : "+r"(sum));                                                    \
        __attribute__((fallthrough));
    switch (from) {
        CASE(0) CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10)
        CASE(11) CASE(12) CASE(13)
    default:
        return sum;
    }
}

static void jump_tables(void)
{
    static void *const places[] = {&&first, &&second};
    void *volatile next = places[total & 1];
    shuffle();
    for (int i = 0; i < 15; i++)
        CHECK(fall_through(i, 0) == 14 - i);
    goto *next;
second:
    fail(__LINE__);
first:
    return;
}

static jmp_buf plain;
static sigjmp_buf masked;
static void *builtin[5];

static void leap(int how)
{
    shuffle();
    siglongjmp(masked, how);
}

static APART void leap_by_builtin(void)
{
    shuffle();
    __builtin_longjmp(builtin, 1);
}

static void long_jumps(void)
{
    if (!setjmp(plain)) {
        shuffle();
        longjmp(plain, 1);
    }
    signal(SIGUSR1, leap);
    for (volatile int saves = 1; saves >= 0; saves--) {
        if (!sigsetjmp(masked, saves)) {
            raise(SIGUSR1);
            fail(__LINE__);
        }
        sigset_t now;
        sigprocmask(SIG_BLOCK, NULL, &now);
        CHECK(sigismember(&now, SIGUSR1) == !saves);
    }
    if (!__builtin_setjmp(builtin)) {
        leap_by_builtin();
        fail(__LINE__);
    }
}

static void *volatile seen[2];

static APART void look_back(void)
{
    void *volatile room = alloca(total + 1);
    (void)room;
    seen[0] = __builtin_return_address(0);
    seen[1] = __builtin_return_address(1);
}

static APART void with_a_frame(void)
{
    void *volatile room = alloca(total + 1);
    (void)room;
    look_back();
    shuffle();
}

static APART void reading_return_addresses(void)
{
    void *volatile first = NULL;
    for (volatile int i = 0; i < 2; i++) {
        with_a_frame();
        CHECK(lies_in(seen[0], with_a_frame) && lies_in(seen[1], reading_return_addresses));
        CHECK(!first || first == seen[0]);
        first = seen[0];
    }
}

static APART long look_back_with_all_in_use(long a, long b, long c, long d, long e, long f)
{
    seen[0] = __builtin_return_address(0);
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f;
}

static APART void registers(void)
{
    CHECK(look_back_with_all_in_use(1, 10, 100, 1000, 10000, 100000) == 654321);
    CHECK(lies_in(seen[0], registers));
}

static APART void backtraces(void);

static _Unwind_Reason_Code visit(struct _Unwind_Context *context, void *found)
{
    shuffle();
    *(int *)found += _Unwind_GetRegionStart(context) == (size_t)backtraces;
    return _URC_NO_REASON;
}

static APART int trace(void)
{
    int found = 0;
    _Unwind_Backtrace(visit, &found);
    return found;
}

static void backtraces(void) { CHECK(trace() == 1); }

static void cleaned(void *flag)
{
    shuffle();
    *(int *)flag = 1;
}

static void *wait_for_ever(void *flag)
{
    pthread_cleanup_push(cleaned, flag);
    for (;;)
        pause();
    pthread_cleanup_pop(0);
    return NULL;
}

static void cancellation(void)
{
    for (int delay = 0; delay <= 2000; delay += 1000) {
        pthread_t thread;
        int flag = 0;
        void *result;
        CHECK(!pthread_create(&thread, NULL, wait_for_ever, &flag));
        usleep(delay);
        shuffle();
        CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result));
        CHECK(result == PTHREAD_CANCELED && flag);
    }
}

static void children(void)
{
    for (volatile int shares = 0; shares < 2; shares++) {
        int status;
        const pid_t child = shares ? vfork() : fork();
        if (!child)
            _exit(deep(10));
        CHECK(child > 0 && waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 55);
    }
}

#ifdef NESTED
static APART int apply(int (*function)(int))
{
    shuffle();
    return function(1) + function(2);
}

static void nested_functions(void)
{
    __label__ out;
    volatile int limit = 2;
    int scaled(int value)
    {
        shuffle();
        if (value > limit)
            goto out;
        return value * limit;
    }
    CHECK(apply(scaled) == 6);
    limit = 1;
    apply(scaled);
    fail(__LINE__);
out:;
}
#endif

static void last_words(void)
{
    shuffle();
    puts("ok");
}

int main(void)
{
    atexit(last_words);
    return_addresses();
    pointers();
    jump_tables();
    long_jumps();
    reading_return_addresses();
    registers();
    backtraces();
    cancellation();
    children();
#ifdef NESTED
    nested_functions();
#endif
    return 0;
}
