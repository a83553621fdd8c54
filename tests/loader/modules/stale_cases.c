/*
 * Each role holds on to an address in the module `good` in some way, has another module loaded in
 * its place, and then uses the address. The argument names that module. With none, `good` stays,
 * and the role must pass.
 */
#include "modules.h"

#include <ucontext.h>

enum { FAR_WORD = 0x12345678 }; /* in the control area, below no stack pointer */

static uintptr_t place;
static const char *next;
static volatile int flag;

static void begin(const char *argument)
{
    next = argument;
    place = load_fenced();
}

static void swap(void)
{
    if (!next)
        return;
    unload(place);
    CHECK(load(next) == place);
}

static void await_flag(void)
{
    while (!flag)
        usleep(100);
}

static void *spin(void *unused) { return CALL(place, SPIN, &flag, 0), unused; }

ROLE(running)
{
    begin(argument);
    pthread_t thread = in_thread(spin, 0);
    await_flag();
    swap();
    flag = 0;
    join(thread);
}

/* It has a process of its own, and no sibling. */
static void spin_and_exit(void) { spin(0), _exit(0); }
static void *lend(void *unused)
{
    pid_t pid = vfork();
    if (!pid)
        spin_and_exit();
    return (void *)(long)finish(pid);
}

ROLE(running_in_a_vfork_child)
{
    begin(argument);
    pthread_t thread = in_thread(lend, 0);
    await_flag();
    swap();
    flag = 0;
    exit(join(thread) ? 128 + SIGSEGV : 0);
}

ROLE(unloading_itself)
{
    begin(argument);
    GATE_FROM(place, CALL_GATE, SYS_unload_module, next ? place : load("small"));
}

static int ends[2];
static void *write_much(void *unused)
{
    static char much[1 << 20];
    return GATE_FROM(place, CALL_GATE, SYS_write, ends[1], (long)much, sizeof much), unused;
}

ROLE(blocked)
{
    begin(argument);
    signal(SIGPIPE, SIG_IGN);
    CHECK(!pipe(ends));
    pthread_t thread = in_thread(write_much, 0);
    CHECK(read(ends[0], &(char){0}, 1) == 1);
    swap();
    close(ends[0]);
    join(thread);
}

/* ---- Return addresses */

ROLE(returning)
{
    begin(argument);
    CALL(place, CALL_BACK, swap, 0);
}

ROLE(dead_word)
{
    begin(argument);
    const uintptr_t tools = load("tools");
    CALL(place, LEAVE_WORD, FAR_WORD, 0);
    CALL(tools, LEAVE_WORD, FAR_WORD + 8, 0);
    swap();
    CALL(tools, RETURN_BY_WORD, FAR_WORD + 8, 0);
    dprintf(1, "other words stay");
    CALL(tools, RETURN_BY_WORD, FAR_WORD, 0);
}

static void swap_and_exit(void) { swap(), _exit(0); }

ROLE(kept_by_vfork)
{
    begin(argument);
    CHECK(finish(CALL(place, VFORK_THEN, vfork, swap_and_exit)) == 0);
}

/* ---- Signals */

static void swap_in_handler(int signal, siginfo_t *info, void *context)
{
    swap();
    flag = 0;
}

static void interrupt_spin(void (*handler)(int, siginfo_t *, void *))
{
    handle(SIGUSR1, handler, 0);
    pthread_t thread = in_thread(spin, 0);
    await_flag();
    pthread_kill(thread, SIGUSR1);
    join(thread);
}

static void raise_in_module(void (*handler)(int, siginfo_t *, void *))
{
    handle(SIGUSR1, handler, 0);
    GATE_FROM(place, CALL_GATE, SYS_kill, getpid(), SIGUSR1);
}

ROLE(interrupted) { begin(argument), interrupt_spin(swap_in_handler); }
ROLE(interrupted_at_the_gate) { begin(argument), raise_in_module(swap_in_handler); }

static void edit(int signal, siginfo_t *info, void *context)
{
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RSI]++;
}

static void swap_and_edit(int signal, siginfo_t *info, void *context)
{
    swap();
    edit(signal, info, context);
}

ROLE(edited_at_the_gate) { begin(argument), raise_in_module(swap_and_edit); }

static void swap_in_a_fork(int signal, siginfo_t *info, void *context)
{
    if (next)
        unload(place);
    pid_t pid = fork();
    if (pid)
        _exit(finish(pid) ? 128 + SIGSEGV : 0);
    CHECK(!next || load(next) == place);
}

ROLE(interrupted_before_a_fork) { begin(argument), raise_in_module(swap_in_a_fork); }

static void leave(void) { _exit(0); }
static void swap_and_go_elsewhere(int signal, siginfo_t *info, void *context)
{
    swap();
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] = (uintptr_t)leave;
}

/* This one passes whatever is loaded. */
ROLE(edited_to_a_label) { begin(argument), interrupt_spin(swap_and_go_elsewhere); }

ROLE(handler)
{
    begin(argument);
    signal(SIGUSR1, (void (*)(int))FUNCTION(place, COUNT));
    swap();
    raise(SIGUSR1);
}

/* An edited context may resume where the gate last returned, but only in the same module. */
static volatile int swapped;
static void *call_then_spin(void *unused)
{
    GATE_FROM(place, CALL_GATE, SYS_getpid);
    for (flag = 1; !swapped;) {}
    return spin(unused);
}

ROLE(where_the_gate_once_returned)
{
    begin(argument);
    handle(SIGUSR1, edit, 0);
    pthread_t thread = in_thread(call_then_spin, 0);
    await_flag();
    swap();
    flag = 0, swapped = 1;
    await_flag();
    pthread_kill(thread, SIGUSR1);
    join(thread);
}

/* ---- A guard that passes on data. slow_commit.c holds the thread between its check and its call. */

static void *call_data(void *tools)
{
    return (void *)CALL((uintptr_t)tools, CALL_ON_WORD, FUNCTION(place, COUNT), FAR_WORD);
}

ROLE(in_a_guard)
{
    begin(argument);
    const uintptr_t tools = load("tools");
    int fd = open_module(next ? next : "small");
    pthread_t thread;
    pthread_attr_t stack;
    pthread_attr_init(&stack);
    pthread_attr_setstack(&stack, map(1 << 16), 1 << 16);
    if (next) {
        unload(place);
        CHECK(mmap((void *)place, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == (void *)place);
        memcpy((void *)FUNCTION(place, COUNT), (void *)tools, 4);
    }
    CHECK(!pthread_create(&thread, &stack, call_data, (void *)tools));
    CHECK(holds(0, "!"));
    CHECK(!next || !munmap((void *)place, PAGE));
    CHECK((load_from(fd) == place) == !!next);
    join(thread);
}
