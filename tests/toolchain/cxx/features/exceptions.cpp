#include <exception>
#include <new>
#include <stdexcept>

#include <alloca.h>
#include <dirent.h>
#include <ftw.h>
#include <glob.h>
#include <pthread.h>
#include <search.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
#include <unwind.h>

#include "check.h"

extern "C" void through_c(void (*callback)(void), int *cleaned);

static thread_local int alive;
static volatile long one = 1;

struct Guard {
    Guard() { alive++; }
    ~Guard() { alive--; }
};

APART static void raise_int(int value)
{
    if (one)
        throw value;
}

template <class Body> static int caught(Body body)
{
    int before = alive;
    try {
        body();
    } catch (int value) {
        CHECK(alive == before);
        return value;
    }
    return -1;
}

APART static int descend(int depth)
{
    Guard guard;
    if (!depth)
        raise_int(7);
    return depth ? descend(depth - 1) + 1 : 0;
}

APART static long spoil_registers(long a, long b, long c, long d, long e, long f)
{
    raise_int(1);
    return a * one + b * one + c * one + d * one + e * one + f * one;
}

APART static void registers_are_restored()
{
    long a = one * 3, b = one << 40, c = one * -5, d = one * 7, e = one * 11, f = one * 13;
    try {
        spoil_registers(f + 1, e + 1, d + 1, c + 1, b + 1, a + 1);
    } catch (int) {
    }
    CHECK(a == 3 && b == 1L << 40 && c == -5 && d == 7 && e == 11 && f == 13);
}

APART static void take_nine(long, long, long, long, long, long, long g, long h, long i)
{
    raise_int(g + h + i);
}

// If either stack were left a word too deep, this would use it up or return to the wrong place.
APART static void pushed_arguments_are_dropped()
{
    volatile long mark = 99;
    for (int round = 0; round < 200; round++) {
        try {
            take_nine(one, one, one, one, one, one, one, one, round);
        } catch (int sum) {
            CHECK(sum == round + 2 && mark == 99);
        }
    }
}

APART static int in_odd_frames(int depth)
{
    alignas(64) volatile char aligned[64] = {5};
    volatile char *grown = static_cast<char *>(alloca(100 * one + depth));
    volatile char large[9000];
    Guard guard;
    grown[0] = depth;
    large[8999] = depth;
    try {
        depth ? (void)in_odd_frames(depth - 1) : take_nine(0, 0, 0, 0, 0, 0, 0, 0, 0);
    } catch (int count) {
        CHECK(aligned[0] == 5 && grown[0] == depth && large[8999] == depth);
        throw count + 1;
    }
    return 0;
}

APART static int beside_indirect_jumps(int which)
{
    static void *const labels[] = {&&first, &&second};
    Guard guard;
    int total = 0;
    goto *labels[which & 1];
first:
    total += 100;
second:
    try {
        switch (which) {
#define CASE(n)                                                                                    \
    case n:                                                                                        \
        total += n * one;                                                                          \
        raise_int(n);                                                                              \
        break;
            CASE(0) CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6)
            CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12) CASE(13)
        }
    } catch (int value) {
        total += value;
    }
    return total;
}

static void the_library_throws_and_keeps()
{
    std::exception_ptr kept;
    try {
        try {
            throw std::out_of_range("inner");
        } catch (const std::logic_error &) {
            std::throw_with_nested(std::runtime_error("outer"));
        }
    } catch (...) {
        kept = std::current_exception();
    }
    const char *inner = "";
    try {
        std::rethrow_exception(kept);
    } catch (const std::runtime_error &outer) {
        try {
            std::rethrow_if_nested(outer);
        } catch (const std::exception &error) {
            inner = error.what();
        }
    }
    CHECK(!strcmp(inner, "inner"));
    try {
        char *volatile never = new char[one << 60];
        CHECK(!never);
    } catch (const std::bad_alloc &) {
    }
}

template <class Result, class... Arguments> static Result fail(Arguments...)
{
    return static_cast<Result>(descend(1));
}

static void through_c_frames()
{
    static int numbers[] = {3, 2, 1}, cleaned;
    static size_t count = 3;
    static void *tree, *volatile found;
    static dirent **entries;
    static glob_t paths;
    tsearch(numbers, &tree, fail);
    void (*const calls[])() = {
        [] { qsort(numbers, 3, sizeof(int), fail); },
        [] { qsort_r(numbers, 3, sizeof(int), fail, nullptr); },
        [] { found = bsearch(numbers, numbers, 3, sizeof(int), fail); },
        [] { lfind(numbers, numbers, &count, sizeof(int), fail); },
        [] { tsearch(numbers, &tree, fail); },
        [] { tfind(numbers, &tree, fail); },
        [] { tdelete(numbers, &tree, fail); },
        [] { twalk(tree, fail); },
        [] { tdestroy(tree, fail); },
        [] { scandir(".", &entries, fail, nullptr); },
        [] { ftw(".", fail, 4); },
        [] { glob("missing/*", GLOB_ERR, fail, &paths); },
    };
    for (auto call : calls)
        CHECK(caught(call) == 7 && !found);
    CHECK(caught([] { through_c([] { descend(2); }, &cleaned); }) == 7 && cleaned == 1);
}

static void after_longjmp()
{
    static jmp_buf place;
    if (!setjmp(place))
        caught([] { longjmp(place, 1); });
    CHECK(caught([] { descend(3); }) == 7);
}

// The child unwinds frames that its parent made, in a window at another address.
static void across_fork()
{
    static pid_t child;
    int value = caught([] {
        Guard guard;
        child = fork();
        raise_int(child ? 1 : 2);
    });
    if (!child)
        _exit(40 + value);
    int status;
    CHECK(value == 1 && waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 42);
}

static void *keep_throwing(void *)
{
    for (int round = 0; round < 100; round++)
        CHECK(caught([] { descend(4); }) == 7);
    return nullptr;
}

static void in_threads_and_handlers()
{
    pthread_t threads[3];
    for (auto &each : threads)
        CHECK(!pthread_create(&each, nullptr, keep_throwing, nullptr));
    for (auto each : threads)
        pthread_join(each, nullptr);
    signal(SIGUSR1, [](int) { keep_throwing(nullptr); });
    raise(SIGUSR1);
}

static void under_a_rain_of_signals()
{
    static volatile int count;
    signal(SIGALRM, [](int) {
        volatile char overwritten[2000];
        for (auto &each : overwritten)
            each = 1;
        count = count + 1;
    });
    itimerval often = {{0, 300}, {0, 300}}, never = {};
    setitimer(ITIMER_REAL, &often, nullptr);
    while (count < 100)
        registers_are_restored();
    setitimer(ITIMER_REAL, &never, nullptr);
}

APART static int frames(int depth)
{
    int count = 0;
    auto add = [](_Unwind_Context *, void *total) { return ++*(int *)total, _URC_NO_REASON; };
    if (depth)
        return frames(depth - 1) * one;
    _Unwind_Backtrace(add, &count);
    return count;
}

int main(int argc, char **argv)
{
    CHECK(caught([] { descend(2000); }) == 7);
    registers_are_restored();
    pushed_arguments_are_dropped();
    CHECK(caught([] { in_odd_frames(3); }) == 4);
    CHECK(beside_indirect_jumps(12) == 124 && beside_indirect_jumps(5) == 10);
    the_library_throws_and_keeps();
    through_c_frames();
    after_longjmp();
    if (argc < 2 || strcmp(argv[1], "no-fork"))
        across_fork();
    in_threads_and_handlers();
    under_a_rain_of_signals();
    CHECK(frames(5 * one) == frames(one) + 4);
    puts("ok");
}
