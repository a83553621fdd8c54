/* Stacks that lie in one another, overflow, or come and go. Under policy 2 each has a control stack. */
#include "cases.h"

#include <setjmp.h>
#include <sys/sysinfo.h>

/* Returns `depth`. Levels return to two different places, so a wrong way back changes the result. */
__attribute__((noinline)) static long descend(long depth, void (*at_the_bottom)(void))
{
    volatile long level = depth;
    if (!depth)
        return at_the_bottom(), 0;
    if (depth % 3)
        return descend(depth - 1, at_the_bottom) + (level == depth);
    return 1 - -descend(depth - 1, at_the_bottom) * (level / depth);
}

static void nothing(void) {}

CASE(calls_nest_a_hundred_thousand_deep) { CHECK(descend(100000, nothing) == 100000); }

static pthread_barrier_t barrier;
static void meet(void) { pthread_barrier_wait(&barrier); }
static void *descend_and_meet(void *depth) { return (void *)descend((long)depth, meet); }

CASE(threads_run_on_local_arrays_of_another_stack)
{
    _Alignas(16) char stacks[2][64 << 10];
    pthread_t threads[2];
    CHECK(!pthread_barrier_init(&barrier, NULL, 3));
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < 2; i++) {
            pthread_attr_t attributes;
            CHECK(!pthread_attr_init(&attributes));
            CHECK(!pthread_attr_setstack(&attributes, stacks[i], sizeof stacks[i]));
            CHECK(!pthread_create(&threads[i], &attributes, descend_and_meet, (void *)700));
        }
        CHECK(descend(20000, meet) == 20000);
        CHECK((long)join(threads[0]) == 700 && (long)join(threads[1]) == 700);
    }
}

static void *in_a_large_thread(void (*body)(const char *))
{
    pthread_t thread;
    pthread_attr_t attributes;
    CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, 2 << 20));
    CHECK(!pthread_create(&thread, &attributes, (void *(*)(void *))(void *)body, NULL));
    return join(thread);
}

CASE(threads_run_on_local_arrays_of_a_threads_stack)
{
    in_a_large_thread(role_threads_run_on_local_arrays_of_another_stack);
}

static volatile int handled;
static void raise_usr1(void) { CHECK(!raise(SIGUSR1)); }
static void raise_usr2(void) { CHECK(!raise(SIGUSR2)); }

static void descend_in_handler(int signal, siginfo_t *info, void *context)
{
    stack_t now;
    CHECK(!sigaltstack(NULL, &now) && now.ss_flags == SS_ONSTACK);
    CHECK(descend(300, signal == SIGUSR1 ? raise_usr2 : nothing) == 300);
    handled++;
}

CASE(handlers_run_on_a_local_array_of_the_stack_that_they_interrupt)
{
    char stack[64 << 10];
    CHECK(!sigaltstack(&(stack_t){stack, 0, sizeof stack}, NULL));
    handle(SIGUSR1, descend_in_handler, SA_ONSTACK);
    handle(SIGUSR2, descend_in_handler, SA_ONSTACK);
    for (long depth = 0; depth < 20000; depth += 1000)
        CHECK(descend(depth, raise_usr1) == depth);
    CHECK(handled == 40 && !sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL));
}

CASE(handlers_run_on_a_local_array_of_a_threads_stack)
{
    in_a_large_thread(role_handlers_run_on_a_local_array_of_the_stack_that_they_interrupt);
}

static sigjmp_buf escape;
static void jump_out(int signal, siginfo_t *info, void *context) { siglongjmp(escape, 1); }

CASE(a_program_recovers_from_a_stack_overflow)
{
    CHECK(!sigaltstack(&(stack_t){map(16 * PAGE), 0, 16 * PAGE}, NULL));
    handle(SIGSEGV, jump_out, SA_ONSTACK);
    sigsetjmp(escape, 1);
    if (++handled < 3)
        descend(1L << 40, nothing), CHECK(!"the stack has no end");
    CHECK(descend(1000, nothing) == 1000);
}

static volatile long last_thread;

static void *descend_and_leave(void *unused)
{
    CHECK(descend(3000, nothing) == 3000);
    last_thread = syscall(SYS_gettid);
    return unused;
}

static long free_memory(void)
{
    struct sysinfo info;
    CHECK(!sysinfo(&info));
    return info.freeram;
}

/* A mapping takes the top of each stack's place, so that the next has another. */
SANDBOX_CASE(threads_that_come_and_go_give_their_memory_back, "sysinfo describes the machine")
{
    long before = 0;
    for (int i = 0; i < 60; i++) {
        pthread_t thread;
        pthread_attr_t attributes;
        CHECK(map(1 << 16) != MAP_FAILED);
        CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, 256 << 10));
        CHECK(!pthread_attr_setdetachstate(&attributes, i % 2));
        last_thread = 0;
        CHECK(!pthread_create(&thread, &attributes, descend_and_leave, NULL));
        while (!last_thread || !syscall(SYS_tkill, last_thread, 0))
            sched_yield();
        if (i % 2 != PTHREAD_CREATE_DETACHED)
            join(thread);
        before = i == 1 ? free_memory() : before;
    }
    CHECK(free_memory() == before - (58 << 16));
}

/* For test_isolation.py: a chain of processes, in which each runs the next program of a list. */
ROLE(spawn_a_chain)
{
    char *list = strdup(argument), *program = strsep(&list, ",");
    CHECK(descend(5000, nothing) == 5000);
    putchar(window_base() ? '2' : '1'), fflush(stdout);
    CHECK(!*program || !finish(start_as(program, "spawn_a_chain", list, 0, 1)));
}
