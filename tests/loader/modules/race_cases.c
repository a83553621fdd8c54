/*
 * Threads that use a module with no lock, while another swaps it for `sled` and back. A worker may
 * be ended for that at any time, and another then starts. None may run the sled.
 */
#include "modules.h"

#include <stdatomic.h>
#include <sys/shm.h>
#include <ucontext.h>

enum { FAR_WORD = 0x12345678, HOSTILE_THREADS = 2, MOST_ROUNDS = 100 };

static struct totals {
    atomic_long loads, unloads, attempts, signals;
} *totals;

static uintptr_t place, tools;
static atomic_uint phase; /* modulo 4: `good` is loaded, is about to go, has gone, is coming */

static unsigned draw(unsigned count)
{
    return (__builtin_ia32_rdtsc() * 0x9e3779b97f4a7c15 >> 40) % count;
}

static void dawdle(void)
{
    for (volatile unsigned i = draw(1 << draw(14)); i; i--) {}
    if (!draw(8))
        sched_yield();
}

static void on_signal(int signal, siginfo_t *info, void *context)
{
    totals->signals++;
    dawdle();
    if (!draw(64))
        ((ucontext_t *)context)->uc_mcontext.gregs[REG_R11]++;
}

static void leave(void) { syscall(SYS_exit_group, 0); }

static void await_child(long pid)
{
    if (!pid)
        leave();
    while (pid > 0 && waitpid(pid, NULL, 0) < 0 && errno == EINTR) {}
}

static void call(void) { CALL(place, COUNT, 0, 0); }
static void return_into(void) { CALL(place, CALL_BACK, dawdle, 0); }
static void yield_in(void) { GATE_FROM(place, CALL_GATE, SYS_sched_yield); }
static void sleep_in(void) { GATE_FROM(place, CALL_GATE, SYS_nanosleep, (long)(long[]){0, 1}); }
static void raise_in(void) { GATE_FROM(place, CALL_GATE, SYS_tkill, gettid(), SIGUSR1); }
static void handle_in(void) { raise(SIGUSR2); }
static void vfork_in(void) { await_child(CALL(place, VFORK_THEN, vfork, leave)); }
static void fork_in(void) { await_child(GATE_FROM(place, CALL_GATE, SYS_fork)); }

static void clone_in(void)
{
    static char stacks[16][PAGE];
    const long top = (long)stacks[draw(16)] + PAGE - 16;
    GATE_FROM(place, GATE_THEN_EXIT, SYS_clone,
              CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SETTLS, top,
              0, 0, top);
    sched_yield();
}

static void return_by_dead_word(void)
{
    CALL(place, LEAVE_WORD, FAR_WORD, 0);
    dawdle();
    CALL(tools, RETURN_BY_WORD, FAR_WORD, 0);
}

/* The last two need policy 2. */
static void (*const attempts[])(void) = {call,      return_into, yield_in, sleep_in, raise_in,
                                         handle_in, vfork_in,    clone_in, fork_in,  return_by_dead_word};

static void *hostile(void *unused)
{
    void (*const attempt)(void) = attempts[draw(sizeof attempts / sizeof *attempts - 2 * !SPLIT_STACK)];
    if (attempt == return_by_dead_word) /* a handler's calls would write that word too */
        sighold(SIGUSR1);
    for (;; sched_yield()) {
        for (int i = 0; i < 16 && phase % 4 == 0; i++) {
            totals->attempts++;
            attempt();
        }
        const unsigned before = phase;
        const long word = SPLIT_STACK ? CALL(tools, READ_WORD, FAR_WORD, 0) : 0;
        CHECK(!word || before % 4 != 2 || phase != before);
    }
    return unused;
}

ROLE(worker)
{
    pthread_t threads[HOSTILE_THREADS];
    const int good = open_module("good"), sled = open_module("sled");
    totals = shmat(atoi(argument), 0, 0);
    place = load_fenced();
    tools = load("tools");
    totals->loads += 2;
    handle(SIGUSR1, on_signal, SA_RESTART);
    signal(SIGUSR2, (void (*)(int))FUNCTION(place, COUNT));
    for (int i = 0; i < HOSTILE_THREADS; i++)
        threads[i] = in_thread(hostile, 0);
    for (int round = 0; round < MOST_ROUNDS; round++) {
        dawdle();
        if (!draw(2))
            pthread_kill(threads[draw(HOSTILE_THREADS)], SIGUSR1);
        phase++;
        dawdle();
        unload(place), totals->unloads++;
        phase++;
        CHECK(load_from(sled) == place), totals->loads++;
        dawdle();
        unload(place), totals->unloads++;
        phase++;
        CHECK(load_from(good) == place), totals->loads++;
        phase++;
    }
    _exit(0);
}

/* Goes on until there have been this many loads, and as many unloads. */
ROLE(race)
{
    char segment[16];
    long workers = 0;
    sprintf(segment, "%d", shmget(IPC_PRIVATE, PAGE, 0600));
    totals = shmat(atoi(segment), 0, 0);
    for (const long wanted = atol(argument); totals->unloads < wanted; workers++) {
        const int status = run("worker", segment);
        CHECK(status == 0 || status == -SIGSEGV || status == -SIGILL);
    }
    printf("%ld loads, %ld unloads, %ld attempts, %ld signals, %ld processes\n", totals->loads,
           totals->unloads, totals->attempts, totals->signals, workers);
}
