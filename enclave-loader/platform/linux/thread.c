/* A pool of host threads, each with a guarded signal stack, and the table that the gate reads. */
#include "platform/linux/linux.h"

#include <assert.h>
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define AT(type, field, offset) static_assert(offsetof(struct type, field) == (offset), #field)
AT(cpu, context.xsave, CPU_XSAVE);
AT(cpu, gate_vectors, CPU_VECTORS);
AT(cpu, host_rsp, CPU_HOST_RSP);
AT(cpu, host_fs, CPU_HOST_FS);
AT(cpu, guest_fs, CPU_GUEST_FS);
AT(cpu, confinement, CPU_CONFINEMENT);
AT(cpu, on_gate, CPU_ON_GATE);
AT(cpu, attention, CPU_ATTENTION);
AT(cpu, gate_mxcsr, CPU_MXCSR);
AT(cpu, in_domain, CPU_IN_DOMAIN);
AT(cpu, gate_upper_halves, CPU_UPPER_HALVES);
AT(confinement, gs_base, CONFINEMENT_GS_BASE);
AT(confinement, control_start, CONFINEMENT_CONTROL);
AT(confinement, mpx, CONFINEMENT_MPX);
AT(confinement, bounds, CONFINEMENT_BOUNDS);

#ifndef SS_AUTODISARM
#define SS_AUTODISARM (1u << 31)
#endif

#define OPEN_SIGNALS                                                                               \
    ((uint64_t)1 << (SIGSEGV - 1) | 1 << (SIGBUS - 1) | 1 << (SIGILL - 1) | 1 << (SIGFPE - 1) |    \
     1 << (SIGTRAP - 1) | 1 << (KICK_SIGNAL - 1))

enum {
    HOST_STACK = 512 << 10,
    SIGNAL_SLOT = 128 << 10, /* [guard][spare][registered stack] */
    SIGNAL_GUARD = 32 << 10,
    SIGNAL_STACK = 48 << 10,
    MAX_IDLE = 16,
    IDLE_SPIN = 50,
};

enum state { STARTING, FAILED, IDLE, RUNNING, RETIRED };

struct worker {
    struct cpu cpu;
    _Atomic uint32_t state;
    void (*main)(struct cpu *);
    pthread_t thread;
    pid_t tid;
    int starter; /* the processor from which it was last started */
    size_t slot;
    struct fs_slot *fs_slot;
    struct worker *next;
};

/* Open addressing with no wrap and no end marker: the only lookups are for keys that are there. */
struct fs_slot {
    _Atomic uint64_t base;
    struct cpu *cpu;
};
static struct fs_slot fs_table[(1 << FS_HASH_BITS) + PLATFORM_MAX_CPUS];
const struct fs_slot *const fs_table_address = fs_table;

static bool several_cpus;
static uint64_t signal_stacks;
static struct worker *workers[PLATFORM_MAX_CPUS];

static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static struct worker *idle;
static int idle_count;

bool threads_init(void)
{
    cpu_set_t cpus;
    several_cpus = sched_getaffinity(0, sizeof cpus, &cpus) || CPU_COUNT(&cpus) > 1;
    void *stacks = mmap(NULL, (size_t)PLATFORM_MAX_CPUS * SIGNAL_SLOT, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stacks == MAP_FAILED)
        host_mapping_failure(errno);
    else
        signal_stacks = (uint64_t)stacks;
    return signal_stacks;
}

__attribute__((no_stack_protector, no_sanitize("address", "undefined"))) struct cpu *
cpu_of_signal_stack(uint64_t address)
{
    uint64_t slot = (address - signal_stacks) / SIGNAL_SLOT;
    return signal_stacks && slot < PLATFORM_MAX_CPUS ? &workers[slot]->cpu : NULL;
}

void platform_set_fs(struct cpu *cpu, uint64_t base)
{
    struct worker *worker = (struct worker *)cpu;
    if (worker->fs_slot)
        worker->fs_slot->base = 0;
    worker->fs_slot = NULL;
    cpu->guest_fs = base;
    if (!base)
        return;
    const struct fs_slot *end = fs_table + sizeof fs_table / sizeof *fs_table;
    struct fs_slot *first = &fs_table[base * FS_HASH >> (64 - FS_HASH_BITS)], *slot = first;
    while (!atomic_compare_exchange_strong(&slot->base, &(uint64_t){0}, base))
        slot = slot + 1 < end ? slot + 1 : first;
    slot->cpu = cpu;
    worker->fs_slot = slot;
}

bool platform_spin(const _Atomic uint32_t *word, uint32_t value, unsigned microseconds)
{
    const uint64_t start = __builtin_ia32_rdtsc(), ticks_per_microsecond = 2500; /* roughly */
    while (*word == value && several_cpus &&
           __builtin_ia32_rdtsc() - start < microseconds * ticks_per_microsecond)
        __builtin_ia32_pause();
    return *word != value;
}

int platform_processor(void)
{
    return sched_getcpu();
}

static void set_state(struct worker *worker, enum state state)
{
    worker->state = state;
    syscall(SYS_futex, &worker->state, FUTEX_WAKE_PRIVATE, 2, NULL, NULL, 0);
}

static enum state wait_while(struct worker *worker, enum state state)
{
    while (worker->state == state)
        syscall(SYS_futex, &worker->state, FUTEX_WAIT_PRIVATE, state, NULL, NULL, 0);
    return worker->state;
}

static uint64_t signal_slot(const struct worker *worker)
{
    return signal_stacks + worker->slot * SIGNAL_SLOT;
}

/*
 * A domain can aim %rsp into the signal stack, and a frame is then pushed there and not at the
 * top. SS_AUTODISARM prevents that. Where it is missing, as in qemu-user, the spare room below the
 * registered stack holds the frame and the handler, wherever in that stack they start.
 */
static bool take_signals(const struct worker *worker)
{
    uint64_t slot = signal_slot(worker);
    if (platform_protect(slot + SIGNAL_GUARD, SIGNAL_SLOT - SIGNAL_GUARD, PROT_READ | PROT_WRITE))
        return false;
    stack_t stack = {.ss_sp = (void *)(slot + SIGNAL_SLOT - SIGNAL_STACK),
                     .ss_size = SIGNAL_STACK,
                     .ss_flags = (int)SS_AUTODISARM};
    if (sigaltstack(&stack, NULL)) {
        stack.ss_flags = 0;
        if (errno != EINVAL || sigaltstack(&stack, NULL))
            return false;
    }
    /* Not pthread_sigmask, which lets libc's own signals in: their handlers would use our FS. */
    const uint64_t blocked = ~OPEN_SIGNALS;
    return !syscall(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, NULL, sizeof blocked);
}

static void discard(struct worker *worker)
{
    platform_map_zero(signal_slot(worker), SIGNAL_SLOT, PROT_NONE);
    pthread_mutex_lock(&pool_lock);
    workers[worker->slot] = NULL;
    pthread_mutex_unlock(&pool_lock);
    free(worker);
}

static bool join_pool(struct worker *worker)
{
    platform_set_fs(&worker->cpu, 0);
    pthread_mutex_lock(&pool_lock);
    bool room = idle_count < MAX_IDLE;
    if (room) {
        worker->state = IDLE;
        worker->next = idle;
        idle = worker;
        idle_count++;
    }
    pthread_mutex_unlock(&pool_lock);
    return room;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    worker->tid = gettid();
    __asm__ volatile("rdfsbase %0" : "=r"(worker->cpu.host_fs));
    if (!take_signals(worker)) {
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
        set_state(worker, FAILED);
        return NULL;
    }
    set_state(worker, IDLE);
    while (wait_while(worker, IDLE) == RUNNING) {
        const int starter = worker->starter;
        worker->main(&worker->cpu);
        if (!join_pool(worker))
            break;
        if (starter != platform_processor())
            platform_spin(&worker->state, IDLE, IDLE_SPIN);
    }
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &(uint64_t){UINT64_MAX}, NULL, sizeof(uint64_t));
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    discard(worker);
    return NULL;
}

static struct worker *new_worker(void)
{
    struct worker *worker = aligned_alloc(alignof(struct worker), sizeof *worker);
    if (!worker)
        return NULL;
    memset(worker, 0, sizeof *worker);
    pthread_mutex_lock(&pool_lock);
    while (worker->slot < PLATFORM_MAX_CPUS && workers[worker->slot])
        worker->slot++;
    if (worker->slot < PLATFORM_MAX_CPUS)
        workers[worker->slot] = worker;
    pthread_mutex_unlock(&pool_lock);
    if (worker->slot == PLATFORM_MAX_CPUS) {
        free(worker);
        return NULL;
    }

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, HOST_STACK);
    pthread_attr_setguardsize(&attributes, 64 << 10);
    int failed = pthread_create(&worker->thread, &attributes, work, worker);
    pthread_attr_destroy(&attributes);
    if (failed || wait_while(worker, STARTING) == FAILED) {
        platform_note_shortage(SHORT_OF_THREADS);
        discard(worker);
        return NULL;
    }
    return worker;
}

struct cpu *platform_cpu_get(void)
{
    pthread_mutex_lock(&pool_lock);
    struct worker *worker = idle;
    if (worker) {
        idle = worker->next;
        idle_count--;
    }
    pthread_mutex_unlock(&pool_lock);
    if (!worker && !(worker = new_worker()))
        return NULL;
    worker->cpu.attention = 0;
    worker->cpu.fault.signal = 0;
    return &worker->cpu;
}

void platform_cpu_put(struct cpu *cpu)
{
    if (!join_pool((struct worker *)cpu))
        set_state((struct worker *)cpu, RETIRED);
}

void platform_cpu_start(struct cpu *cpu, void (*main)(struct cpu *))
{
    ((struct worker *)cpu)->main = main;
    ((struct worker *)cpu)->starter = platform_processor();
    set_state((struct worker *)cpu, RUNNING);
}

uint64_t platform_cpu_nanoseconds(const struct cpu *cpu)
{
    clockid_t clock;
    struct timespec now = {0};
    if (!pthread_getcpuclockid(((const struct worker *)cpu)->thread, &clock))
        clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

pid_t cpu_host_id(const struct cpu *cpu)
{
    return ((const struct worker *)cpu)->tid;
}

void platform_kick(struct cpu *cpu)
{
    const struct worker *worker = (struct worker *)cpu;
    if (!atomic_exchange(&cpu->attention, 1) && !pthread_equal(worker->thread, pthread_self()))
        syscall(SYS_tgkill, getpid(), worker->tid, KICK_SIGNAL);
}

void platform_nudge(struct cpu *cpu)
{
    if (!atomic_fetch_or(&cpu->attention, NUDGED))
        syscall(SYS_tgkill, getpid(), ((struct worker *)cpu)->tid, KICK_SIGNAL);
}

_Atomic uint64_t latest_await;

/* Signals those that have yet to answer, and says whether there are any. */
static bool ask_mpx_threads(uint64_t number)
{
    bool any = false;
    pthread_mutex_lock(&pool_lock);
    for (size_t slot = 0; slot < PLATFORM_MAX_CPUS; slot++) {
        struct cpu *cpu = workers[slot] ? &workers[slot]->cpu : NULL;
        if (!cpu || !cpu->mpx || cpu->clear_as_of >= number)
            continue;
        if (*(volatile uint8_t *)&cpu->in_domain) {
            syscall(SYS_tgkill, getpid(), workers[slot]->tid, KICK_SIGNAL);
            any = true;
        } else {
            cpu->clear_as_of = number;
        }
    }
    pthread_mutex_unlock(&pool_lock);
    return any;
}

/* A thread in an mpx domain waits for no lock, so the caller may hold any. */
void await_mpx_guards(void)
{
    if (!platform_enforces_mpx())
        return;
    for (const uint64_t number = ++latest_await; ask_mpx_threads(number);)
        usleep(100);
}

void platform_yield(void)
{
    sched_yield();
}

bool platform_thread_start(struct host_thread *thread, void *(*main)(void *), void *argument)
{
    pthread_t started;
    uint64_t before = 0;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){~OPEN_SIGNALS}, &before, sizeof before);
    const int failed = pthread_create(&started, NULL, main, argument);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof before);
    if (failed) {
        platform_note_shortage(SHORT_OF_THREADS);
        return false;
    }
    thread->opaque = started;
    return true;
}

void platform_thread_join(struct host_thread thread)
{
    pthread_join(thread.opaque, NULL);
}
