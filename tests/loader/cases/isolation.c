/* Hostile processes that know a victim's addresses. test_isolation.py also gives them the host's. */
#include "cases.h"

#define SECRET 0x5ec2e75ec2e75ec2

static _Alignas(PAGE) volatile uint64_t secret[1024];
static void victim_function(void) { secret[0] = 0, _exit(60); }

/* Tells its addresses, holds descriptor 9, and at the end of its input checks that all is intact. */
ROLE(victim)
{
    int ends[2];
    for (int i = 0; i < 1024; i++)
        secret[i] = SECRET;
    CHECK(!pipe(ends) && dup2(ends[0], 9) == 9 && write(ends[1], "mine", 4) == 4);
    dprintf(1, "%lx %lx", window_base() + (uintptr_t)(secret + 512), window_base() + (uintptr_t)victim_function);
    CHECK(holds(0, "") && holds(9, "mine"));
    for (int i = 0; i < 1024; i++)
        CHECK(secret[i] == SECRET);
}

ROLE(steal) { exit(*(volatile uint64_t *)unhex(argument) == SECRET ? 61 : 0); }
ROLE(smash) { *(volatile uint64_t *)unhex(argument) = 0; }
ROLE(hijack) { ((void (*)(void))unhex(argument))(); }

ROLE(smash_by_string)
{
    void *to = (void *)unhex(argument);
    size_t count = 64;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(0) : "memory");
}

ROLE(smash_by_stack)
{
#if SPLIT_STACK /* where occlum-cc lets no program set %rsp */
    char here;
    volatile uint64_t *far = __builtin_alloca((uintptr_t)&here - unhex(argument));
    far[0] = 0, __builtin_trap();
#else
    __asm__ volatile("mov %0,%%rsp; push $0; push $0; ud2" : : "r"(unhex(argument)) : "memory");
#endif
}

ROLE(run_off_the_end)
{
    char *to = region_end - 64;
    size_t count = -1;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(0) : "memory");
}

ROLE(use_every_descriptor)
{
    for (int fd = 3; fd < 1100; fd++)
        FAILS(read(fd, &fd, 1), EBADF);
}

static struct { volatile uintptr_t *slot, good, bad; } race;

static void *flip(void *unused)
{
    for (;;)
        *race.slot = *race.slot == race.good ? race.bad : race.good;
    return unused;
}

/* A second thread swaps a buffer's address while the gate reads it. */
ROLE(race_the_arguments)
{
    static uint64_t own, got;
    static struct iovec vector = {&own, 8};
    int ends[2], zero = open("/dev/zero", O_RDONLY), refused = 0, served = 0;
    CHECK(!pipe(ends));
    race = (typeof(race)){(uintptr_t *)&vector.iov_base, (uintptr_t)&own, unhex(argument)};
    in_thread(flip, NULL);
    while (served + refused < 20000 || !served || !refused) {
        if (writev(ends[1], &vector, 1) == 8)
            CHECK(read(ends[0], &got, 8) == 8 && got != SECRET);
        ++*(readv(zero, &vector, 1) == 8 ? &served : &refused);
    }
}

static void *unmap_and_map(void *page)
{
    for (;;) {
        munmap(page, 16 * PAGE);
        mmap(page, 16 * PAGE, RW, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
}

/* A second thread unmaps the buffer that the runtime is copying. */
ROLE(race_munmap)
{
    static char sink[16 * PAGE];
    char *page = map(16 * PAGE);
    int ends[2], refused = 0, served = 0;
    CHECK(!pipe2(ends, O_NONBLOCK));
    in_thread(unmap_and_map, page);
    while (served + refused < 2000 || !served || !refused) {
        ++*(write(ends[1], page, 16 * PAGE) > 0 ? &served : &refused);
        read(ends[0], page, PAGE), read(ends[0], sink, sizeof sink);
        syscall(SYS_uname, page), syscall(SYS_stat, page, page);
    }
}

static void *overwrite_return_addresses(void *stack)
{
    for (race.good = 1;;)
        ((volatile uintptr_t *)stack)[-17] = race.bad; /* below the red zone */
}

/* A second thread writes the victim's label over the slot that the gate returns through. */
ROLE(race_the_stack)
{
    char *stack;
    __asm__("mov %%rsp,%0" : "=r"(stack));
    race.bad = unhex(argument);
    in_thread(overwrite_return_addresses, stack);
    for (long i = 0, number; i < 100000; i += race.good)
        __asm__ volatile("syscall" : "=a"(number) : "a"(SYS_getpid) : "rcx", "r11", "memory");
}

static int harmless(int status) { return status == 0 || status == -SIGSEGV || status == -SIGILL; }

static void attack(uintptr_t data, uintptr_t code)
{
    const char *on_data[] = {"steal", "smash", "smash_by_string", "smash_by_stack"};
    for (int i = 0; i < 4; i++)
        CHECK(harmless(run(on_data[i], hex(data))));
    CHECK(run("race_the_arguments", hex(data)) == 0);
    int status = run("hijack", hex(code));
    CHECK(status && harmless(status));
    CHECK(harmless(run("race_the_stack", hex(code))));
}

static void with_victim(const char *program, void (*act)(uintptr_t, uintptr_t))
{
    int in[2], out[2];
    char text[64] = "";
    uintptr_t data, code;
    CHECK(!pipe2(in, O_CLOEXEC) && !pipe2(out, O_CLOEXEC));
    pid_t victim = start_as(program, "victim", NULL, in[0], out[1]);
    CHECK(read(out[0], text, 63) > 0 && sscanf(text, "%lx %lx", &data, &code) == 2);
    act(data, code);
    CHECK(!run("use_every_descriptor", NULL));
    CHECK(!close(in[1]) && finish(victim) == 0);
}

static void sweep(uintptr_t data, uintptr_t code) { CHECK(!run("sweep", hex(data))); }

/* Makes calls at random, on descriptors of every kind, with a timer to end those that block. */
static uint64_t state;
static uint64_t any(uint64_t limit) { return ((state = state * 6364136223846793005 + 1) >> 33) % limit; }
static void ignore(int signal, siginfo_t *info, void *context) {}

ROLE(call_at_random)
{
    uintptr_t victim;
    int ends[2];
    uint64_t *words = (uint64_t *)map(16 * PAGE);
    const char *paths[] = {"/work/a", "/work/b", "/work", "/work/a/b", "..", "/dev/zero", "/ro/text", "s"};
    CHECK(sscanf(argument, "%lx %lu", &victim, &state) == 2 && !close(2));
    pipe(ends), socketpair(AF_UNIX, SOCK_STREAM, 0, ends), socket(AF_UNIX, SOCK_STREAM, 0);
    open("/work/a", O_RDWR | O_CREAT, 0666), open("/", O_RDONLY), syscall(SYS_epoll_create1, 0);
    handle(SIGALRM, ignore, 0), handle(SIGPIPE, ignore, 0), tick_every(500);
    for (int i = 0; i < 1500; i++) {
        long number = any(30) ? any(335) : 1000 + any(8);
        for (int j = 0; j < 24; j++) {
            const uint64_t kinds[] = {any(12), any(12), any(3), -any(3), -100, any(2 * PAGE), 1 << any(20), victim,
                                      (uintptr_t)(words + any(24)), (uintptr_t)(words + 512 * any(16)),
                                      (uintptr_t)paths[any(8)]};
            words[j] = kinds[any(11)];
        }
        if (number != SYS_exit && number != SYS_exit_group && number != SYS_rt_sigreturn &&
            number != SYS_fallocate && number != SYS_sendfile && number != SYS_fsync && number != SYS_fdatasync)
            syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
        if (number == SYS_alarm || number == SYS_setitimer || number == SYS_rt_sigprocmask)
            sigrelse(SIGALRM), tick_every(500);
    }
}

/* The callers may die or hang. The victim, the host and a later process must not suffer. */
static void storm(uintptr_t data, uintptr_t code)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    handle(SIGALRM, ignore, 0);
    for (int seed = 0; seed < (getenv("SEEDS") ? atoi(getenv("SEEDS")) : 8); seed++) {
        char argument[40];
        sprintf(argument, "%lx %d", data, seed);
        pid_t pid = start_as("/bin/stranger", "call_at_random", argument, null, null);
        tick_every(500000);
        int ended = waitpid(pid, NULL, 0) == pid;
        tick_every(0);
        CHECK(pid > 0 && (ended || (!kill(pid, SIGKILL) && finish(pid) != 99)));
    }
}

SANDBOX_CASE(random_calls_harm_nobody_else, "confinement") { with_victim("/bin/cases", storm); }
SANDBOX_CASE(a_victim_is_out_of_reach, "confinement") { with_victim("/bin/cases", attack); }
SANDBOX_CASE(every_call_refuses_a_victims_memory, "confinement") { with_victim("/bin/cases", sweep); }
CASE(the_runtime_survives_unmapped_buffers) { CHECK(!run("race_munmap", NULL)); }
SANDBOX_CASE(a_string_instruction_stops_at_the_guard, "confinement") { CHECK(run("run_off_the_end", NULL) == -SIGSEGV); }
ROLE(attack_a_victim) { with_victim(argument, attack); }

ROLE(attack_the_host)
{
    uintptr_t data, code;
    CHECK(sscanf(argument, "%lx %lx", &data, &code) == 2);
    attack(data, code);
    sweep(data, code);
}
