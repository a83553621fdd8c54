#include "cases.h"

#include <setjmp.h>
#include <ucontext.h>

static volatile sig_atomic_t caught;
static siginfo_t last;
static sigjmp_buf escape;

static void note(int signal, siginfo_t *info, void *context) { last = *info, caught++; }
static void jump_out(int signal, siginfo_t *info, void *context) { last = *info, siglongjmp(escape, 1); }

static sigset_t only(int signal)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

CASE(a_blocked_signal_waits)
{
    sigset_t set = only(SIGUSR1), pending;
    handle(SIGUSR1, note, 0);
    CHECK(!raise(SIGUSR1) && caught == 1 && last.si_pid == getpid());
    CHECK(!sigprocmask(SIG_BLOCK, &set, NULL) && !kill(getpid(), SIGUSR1) && caught == 1);
    CHECK(!sigpending(&pending) && sigismember(&pending, SIGUSR1));
    CHECK(!sigprocmask(SIG_UNBLOCK, &set, NULL) && caught == 2);
    FAILS(sigaction(SIGKILL, &(struct sigaction){0}, NULL), EINVAL);
}

CASE(sigchld_ends_sigsuspend_and_the_mask_comes_back)
{
    sigset_t set = only(SIGCHLD), before;
    handle(SIGCHLD, note, 0);
    sigprocmask(SIG_BLOCK, &set, &before);
    pid_t pid = start("exit_with", "4");
    FAILS(sigsuspend(&before), EINTR);
    CHECK(caught == 1 && last.si_pid == pid && last.si_code == CLD_EXITED && last.si_status == 4);
    CHECK(!sigprocmask(0, NULL, &set) && sigismember(&set, SIGCHLD) && finish(pid) == 4);
    signal(SIGCHLD, SIG_IGN);
    CHECK(start("exit_with", "0") > 0);
    FAILS(wait(NULL), ECHILD);
}

CASE(sigwait_takes_a_queued_value)
{
    sigset_t set = only(SIGRTMIN);
    sigprocmask(SIG_BLOCK, &set, NULL);
    FAILS(sigtimedwait(&set, &last, &(struct timespec){0, 1000}), EAGAIN);
    CHECK(!sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_int = 77}));
    CHECK(sigwaitinfo(&set, &last) == SIGRTMIN && last.si_value.sival_int == 77);
}

ROLE(write_to_no_reader)
{
    int ends[2];
    CHECK(!(*argument == 'p' ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends)));
    close(ends[0]);
    FAILS(write(ends[1], "x", 1), EPIPE);
}

CASE(sigpipe_kills_unless_it_is_ignored)
{
    CHECK(run("write_to_no_reader", "pipe") == -SIGPIPE && run("write_to_no_reader", "socket") == -SIGPIPE);
    signal(SIGPIPE, SIG_IGN);
    CHECK(run("write_to_no_reader", "pipe") == 0 && run("write_to_no_reader", "socket") == 0);
}

static int ends[2];
static void feed_at_third(int signal, siginfo_t *info, void *context)
{
    if (++caught == 3)
        CHECK(write(ends[1], "late", 4) == 4);
}

CASE(a_blocked_call_is_interrupted_or_restarted)
{
    struct timespec left;
    CHECK(!pipe(ends));
    handle(SIGALRM, note, 0);
    tick_every(5000);
    FAILS(read(ends[0], &left, 1), EINTR);
    FAILS(nanosleep(&(struct timespec){1000}, &left), EINTR);
    CHECK(left.tv_sec > 0 && left.tv_sec <= 1000);
    tick_every(0);
    caught = 0;
    handle(SIGALRM, feed_at_third, SA_RESTART);
    tick_every(5000);
    CHECK(holds(ends[0], "late") && caught >= 3);
}

static void on_timer_thread(union sigval value) { CHECK(write(value.sival_int, "fired", 5) == 5); }

CASE(timers_fire)
{
    timer_t timer;
    struct itimerspec soon = {.it_value = {0, 1000000}};
    CHECK(alarm(100) == 0 && alarm(0) > 0);
    sigset_t set = only(SIGUSR2);
    sigprocmask(SIG_BLOCK, &set, NULL);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR2, .sigev_value = {5}};
    CHECK(!timer_create(CLOCK_MONOTONIC, &event, &timer) && !timer_settime(timer, 0, &soon, NULL));
    CHECK(sigwaitinfo(&set, &last) == SIGUSR2 && last.si_code == SI_TIMER && last.si_value.sival_int == 5);
    CHECK(!timer_delete(timer) && !pipe(ends));
    event = (struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_value = {ends[1]}};
    event.sigev_notify_function = on_timer_thread;
    CHECK(!timer_create(CLOCK_REALTIME, &event, &timer) && !timer_settime(timer, 0, &soon, NULL));
    CHECK(holds(ends[0], "fired"));
}

__attribute__((noinline)) static long double work(long double (*volatile step)(long double, double))
{
    long double sum = 0;
    for (int i = 1; i < 3000; i++)
        sum = step(sum, 1.0 / i) + (i % 64 ? 0 : getpid());
    return sum;
}
static long double add(long double sum, double term) { return sum + term * term; }
static void disturb(int signal, siginfo_t *info, void *context)
{
    static volatile long double sink;
    sink = add(sink, ++caught);
}

CASE(an_interrupted_computation_resumes_unchanged)
{
    long double expected = work(add);
    handle(SIGALRM, disturb, 0);
    tick_every(300);
    while (caught < 200)
        CHECK(work(add) == expected);
}

/* For test_duties.py: prints where signals interrupt a loop that is mostly guards. */
static uintptr_t places[400];
static void nothing(void) {}
static void record(int signal, siginfo_t *info, void *context)
{
    if (caught < 400)
        places[caught++] = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
}

ROLE(print_interrupted_places)
{
    void (*volatile function)(void) = nothing;
    handle(SIGALRM, record, 0);
    tick_every(300);
    while (caught < 400)
        function();
    tick_every(0);
    for (int i = 0; i < 400; i++)
        printf("%ld\n", places[i] - (uintptr_t)__occlum_code_start);
}

static void unprotect(int signal, siginfo_t *info, void *context)
{
    note(signal, info, context);
    CHECK(!mprotect((void *)((uintptr_t)info->si_addr & -PAGE), PAGE, RW));
}

CASE(a_fault_is_retried_and_never_skipped)
{
    volatile char *page = map(PAGE);
    handle(SIGSEGV, unprotect, 0);
    CHECK(!mprotect((void *)page, PAGE, PROT_READ));
    page[9] = 5;
    CHECK(page[9] == 5 && caught == 1 && last.si_addr == page + 9);
}

static void leave_from_deeper(int depth, volatile char *page)
{
    volatile char frame[2000];
    frame[0] = 0;
    depth ? leave_from_deeper(depth - 1, page) : (void)(*page = 1);
    frame[1] = frame[0];
}

static void leave_many_times(void)
{
    static char *page;
    CHECK(!munmap(page = map(PAGE), PAGE));
    handle(SIGSEGV, jump_out, 0);
    sigsetjmp(escape, 1);
    if (++caught < 200)
        leave_from_deeper(caught, page), CHECK(!"the store went through");
    handle(SIGUSR1, note, 0);
    CHECK(last.si_addr == page && !raise(SIGUSR1) && caught == 201);
}

CASE(handlers_may_leave_by_longjmp_any_number_of_times) { leave_many_times(); }

static char other_stack[16384];
static void check_stack(int signal, siginfo_t *info, void *context)
{
    stack_t now;
    CHECK((char *)&now > other_stack && (char *)&now < other_stack + sizeof other_stack);
    CHECK(!sigaltstack(NULL, &now) && now.ss_flags == SS_ONSTACK);
    if (signal == SIGUSR1)
        raise(SIGUSR2);
    caught++;
}

CASE(handlers_nest_on_the_alternate_stack)
{
    CHECK(!sigaltstack(&(stack_t){other_stack, 0, sizeof other_stack}, NULL));
    handle(SIGUSR1, check_stack, SA_ONSTACK);
    handle(SIGUSR2, check_stack, SA_ONSTACK);
    CHECK(!raise(SIGUSR1) && caught == 2);
}

static void *wait_for_usr1(void *unused)
{
    sigset_t none;
    sigemptyset(&none);
    return sigsuspend(&none), unused;
}

CASE(a_signal_goes_to_a_thread_that_does_not_block_it)
{
    sigset_t set = only(SIGUSR1);
    handle(SIGUSR1, note, 0);
    sigprocmask(SIG_BLOCK, &set, NULL);
    pthread_t thread = in_thread(wait_for_usr1, NULL);
    CHECK(!kill(getpid(), SIGUSR1) && !join(thread) && caught == 1);
}

/* ---- Hostile handlers ------------------------------------------------------------------------ */

static void landed(void) { _exit(50); }
static const char *edit;

static void edit_context(int signal, siginfo_t *info, void *context)
{
    static uint64_t forged;
    greg_t *reg = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (!strcmp(edit, "register")) {
        reg[REG_RBX]++; /* at a place whose proof may rest on that register */
        return;
    }
    forged = 0x1b841f0f;
    reg[REG_RIP] = !strcmp(edit, "past-label") ? (greg_t)landed + 8
                   : !strcmp(edit, "data")     ? (greg_t)&forged
                   : !strcmp(edit, "alias")    ? (greg_t)landed + (1L << 32)
                                               : (greg_t)landed;
    if (!strcmp(edit, "stack"))
        reg[REG_RSP] = (greg_t)region_end + (1 << 20);
    if (!strcmp(edit, "flags"))
        reg[REG_EFL] |= 0x40100; /* alignment checks and single steps */
}

ROLE(edit_a_context)
{
    edit = argument;
    handle(SIGILL, edit_context, SA_RESETHAND);
    __asm__ volatile("nop");
    __builtin_trap();
}

ROLE(handle_at_no_label)
{
    handle(SIGUSR1, (void *)((char *)note + 8), 0);
    raise(SIGUSR1);
}

ROLE(return_from_no_handler) { syscall(SYS_rt_sigreturn); }

ROLE(frame_in_read_only_memory)
{
    char *stack = mmap(NULL, 4 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(!sigaltstack(&(stack_t){stack, 0, 4 * PAGE}, NULL));
    handle(SIGUSR1, note, SA_ONSTACK);
    raise(SIGUSR1);
}

static void exit_51(int signal, siginfo_t *info, void *context) { _exit(51); }
ROLE(fault_in_a_guard)
{
    char *page = map(PAGE);
    handle(SIGSEGV, exit_51, 0);
    munmap(page, PAGE);
    ((void (*)(void))page)();
}

SANDBOX_CASE(an_edited_context_resumes_only_at_a_label, "confinement")
{
    CHECK(run("edit_a_context", "label") == 50 && run("edit_a_context", "flags") == 50);
    const char *refused[] = {"register", "past-label", "data", "alias", "stack"};
    for (int i = 0; i < 5; i++)
        CHECK(run("edit_a_context", refused[i]) == -SIGSEGV);
}

SANDBOX_CASE(forged_handlers_frames_and_returns_end_the_process, "confinement")
{
    CHECK(run("handle_at_no_label", NULL) == -SIGSEGV);
    CHECK(run("return_from_no_handler", NULL) == -SIGSEGV);
    CHECK(run("frame_in_read_only_memory", NULL) == -SIGSEGV);
}

SANDBOX_CASE(a_fault_in_a_guard_reaches_no_handler, "confinement") { CHECK(run("fault_in_a_guard", NULL) == -SIGSEGV); }
