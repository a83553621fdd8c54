/*
 * All that the runtime needs of a host. Only the folder for that host, such as linux/, calls it.
 * Nothing here knows of processes or system calls. Flags and structures have Linux's values and
 * layout, since programs use those, and a negative result is an errno.
 */
#ifndef PLATFORM_H
#define PLATFORM_H

#include "platform/files.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

/* Prepares the process, once. Returns NULL, or why no domain can run here. */
const char *platform_init(void);

/* Whether real out-of-bounds checks were seen to trap. */
bool platform_enforces_mpx(void);

/*
 * Whether the CPU might run other instructions than the verifier saw in this mpx code. With MPX
 * on, qemu 7.2 steps over a bound check's SIB byte and displacement twice.
 */
bool platform_misreads(const uint8_t *code, size_t size);

/*
 * NULL, or why no domain may use `ret` now: address 0, where a zero word leads, must fault, and no
 * signal's frame may land where %rsp points.
 */
const char *platform_refuses_returns(void);

/* Looks again at the second of those, which is slow, and which only a faulty host changes. */
void platform_check_handlers(void);

/* Whether the host's own executable bytes hold the label with this ID. */
bool platform_holds_label(uint32_t id);

void platform_random(void *buffer, size_t size);

/* The same into a domain's memory, which may not be mapped. Returns how many bytes it filled. */
long platform_random_some(void *buffer, size_t size);

/* The user and the group that own the files that the host makes. */
void platform_identity(unsigned *user, unsigned *group);

/* Opens one of the host's own paths for reading. `flags` is 0, O_NONBLOCK or O_PATH. */
int platform_open(const char *path, int flags);

/* Writes a line to a host's descriptor. It waits for room until *given_up is set. */
void platform_log(int file, const char *line, size_t size, const _Atomic bool *given_up);

/* ---- The host's limits ----------------------------------------------------------------------- */

struct capacity {
    long memory, files, mappings;
};
struct capacity platform_capacity(void);

enum shortage {
    NO_SHORTAGE,
    SHORT_OF_ADDRESS_SPACE,
    SHORT_OF_DATA,
    SHORT_OF_MEMORY,
    SHORT_OF_PHYSICAL_MEMORY,
    SHORT_OF_MAPPINGS,
    SHORT_OF_CPUS,
    SHORT_OF_THREADS,
    SHORT_OF_FILES,
    SHORT_OF_FILE_SIZE,
};

/* Records, for the calling thread, that one of the host's limits has stopped something. */
void platform_note_shortage(enum shortage shortage);

/* Returns that record and clears it. `error` is the negative errno that is to be explained. */
enum shortage platform_take_shortage(int error);

/* Names the limit and the setting that raises it. */
const char *platform_shortage_text(enum shortage shortage);

/* ---- Time, in nanoseconds. A clock is one of Linux's CLOCK_* numbers. ------------------------ */

#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX

int64_t platform_now(int clock);
int64_t platform_resolution(int clock);

/* Returns 0 at the deadline, or -EINTR if attention is raised first. */
struct cpu;
int platform_sleep(const struct cpu *cpu, int clock, int64_t deadline);

/* ---- Locks. All zeros is a mutex or a condition that is ready for use. ----------------------- */

struct mutex {
    uint64_t opaque[5];
};
void mutex_lock(struct mutex *mutex);
void mutex_unlock(struct mutex *mutex);

/* For the host's own threads, which nothing interrupts. The deadline is on CLOCK_MONOTONIC. */
struct condition {
    uint64_t opaque[6];
};
void condition_wait(struct condition *condition, struct mutex *mutex, int64_t deadline);
void condition_notify(struct condition *condition);

/* ---- Memory. Protections are PROT_* bits; an int result is 0 or a negative errno. ------------ */

/* Reserves [a - before, a + after), inaccessible, for a random 4 GiB-aligned a. Returns a or 0. */
uint64_t platform_reserve(uint64_t before, uint64_t after);
void platform_release(uint64_t address, uint64_t size);

/*
 * These work inside a reservation, and leave no hole in it. Before pages become executable, each
 * mpx thread finishes the cfi_guard that it is in, which may have seen its label in what lay there.
 */
int platform_map_zero(uint64_t address, uint64_t size, int protection);
int platform_map_file(uint64_t address, uint64_t size, int protection, bool shared, int file,
                      uint64_t offset);
int platform_protect(uint64_t address, uint64_t size, int protection);
int platform_discard(uint64_t address, uint64_t size);
int platform_sync(uint64_t address, uint64_t size, int flags);

/*
 * Moves the pages of one mapping, and extends it to `new_size` with more of what backs it. The
 * ranges may overlap. The rest of the old one stays mapped, for the caller to replace.
 */
int platform_move(uint64_t from, uint64_t size, uint64_t to, uint64_t new_size);

/*
 * Returns a file of `size` bytes that `fill` wrote and that can never change again, or -errno.
 * That is -EFBIG if the host allows no file so large.
 */
int platform_seal(uint64_t size, bool (*fill)(uint8_t *bytes, const void *argument),
                  const void *argument);

/* A memcpy that returns false, where memcpy would fault. */
bool platform_copy(void *to, const void *from, size_t size);

/* ---- Threads --------------------------------------------------------------------------------- */

#define PLATFORM_MAX_CPUS 8192
#define PLATFORM_CPU_MAPPINGS 4 /* what each takes of capacity.mappings */

void platform_yield(void);

/* A thread for the runtime's own work. It takes no signal of the host's. */
struct host_thread {
    uint64_t opaque;
};
bool platform_thread_start(struct host_thread *thread, void *(*main)(void *), void *argument);
void platform_thread_join(struct host_thread thread);

/* In the order of Linux's ucontext. */
enum { R8, R9, R10, R11, R12, R13, R14, R15, RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP, RIP, RFLAGS };
enum { REGISTERS = RFLAGS + 1, PLAIN_FLAGS = 0x202 };

struct context {
    uint64_t reg[REGISTERS];
    uint64_t module;                 /* for the runtime: which code reg[RIP] was in */
    alignas(64) uint8_t xsave[2688]; /* x87, SSE, AVX and AVX-512 state */
};

/* Approved code. A list of these changes only while none of the domain's threads is in it. */
struct code_range {
    uint64_t start, end;
    struct code_range *next;
};

static inline const struct code_range *code_range_at(const struct code_range *list,
                                                     uint64_t address)
{
    while (list && (address < list->start || address >= list->end))
        list = list->next;
    return list;
}

/* What confines a domain. It never changes while the domain lives. */
struct confinement {
    const struct code_range *code;
    uint64_t gs_base;
    uint64_t control_start, control_end; /* zeros if there is no control area */
    bool mpx;
    alignas(64) uint8_t bounds[1088]; /* an XSAVE area, from platform_set_bounds */
};

/* A program may handle only a plain one. */
enum fault_kind {
    FAULT_PLAIN,
    FAULT_IN_GUARD,
    FAULT_NO_RETURN,    /* `ret` found a zero word */
    FAULT_CONTROL_FULL, /* on_control_fault failed */
    FAULT_CONTROL_END,  /* in a guard of the control area */
};

struct fault {
    int signal, code; /* signal is 0 for none */
    uint64_t address;
    enum fault_kind kind;
};

/* A host thread that runs one thread of a domain. offsets.h mirrors the layout. */
struct cpu {
    struct context context; /* inside on_gate only context.reg is up to date */
    alignas(64) uint8_t gate_vectors[16][32];
    uint64_t host_rsp, host_fs, guest_fs;
    const struct confinement *confinement;
    /*
     * Called on the host's stack and TLS. It sets reg[RIP] and reg[RSP], or raises attention. With
     * a control area, it must have popped that address, since the way back is a `ret`.
     */
    void (*on_gate)(struct cpu *cpu);
    _Atomic uint32_t attention; /* while set, the domain is not entered and nothing blocks */
    uint32_t gate_mxcsr;
    uint8_t in_domain, gate_upper_halves;

    /*
     * Called when the domain touches an inaccessible page of its control area. If it returns true,
     * the instruction is tried again. It runs in a signal's handler, but may take locks: the thread
     * was in the domain, and so holds none.
     */
    bool (*on_control_fault)(struct cpu *cpu, uint64_t address);
    struct fault fault;
    void *owner;

    _Atomic bool mpx;             /* its confinement's, for threads that cannot keep that alive */
    _Atomic uint64_t clear_as_of; /* the platform's: see await_mpx_guards */
};

static inline void platform_confine(struct cpu *cpu, const struct confinement *confinement)
{
    cpu->confinement = confinement;
    cpu->mpx = confinement->mpx;
}

/* Sets all registers, vector and x87 state included, to their initial values. */
void platform_clear_context(struct context *context);
void platform_clear_vectors(struct context *context);

/* Makes the confinement an mpx one, with bnd0 = [first, last] and bnd1 = label. */
void platform_set_bounds(struct confinement *confinement, uint64_t first, uint64_t last,
                         uint64_t label);

/*
 * Waits a few microseconds for *word to differ from `value`, and says whether it does. What one
 * thread awaits of another often comes sooner than a sleeping CPU could be woken.
 */
bool platform_spin(const _Atomic uint32_t *word, uint32_t value, unsigned microseconds);

/* The processor that the caller runs on. To spin for a thread on the same one only delays it. */
int platform_processor(void);

/* Takes an idle CPU, or returns NULL. It goes back by _put, or when `main` returns. */
struct cpu *platform_cpu_get(void);
void platform_cpu_put(struct cpu *cpu);
void platform_cpu_start(struct cpu *cpu, void (*main)(struct cpu *));
uint64_t platform_cpu_nanoseconds(const struct cpu *cpu);

/* Sets the domain's FS base, or none for 0. The gate finds the CPU by it, so it must be unique. */
void platform_set_fs(struct cpu *cpu, uint64_t base);

/* Where a gate page jumps. */
void platform_gate_entry(void);

/* Runs cpu->context until attention is raised or it faults, and leaves all its state there. */
void platform_run(struct cpu *cpu);

/* Raises attention, and gets the CPU out of the domain or out of a call that blocks. */
void platform_kick(struct cpu *cpu);

/* The same for another CPU, by a bit of attention that it can clear without losing a kick. */
enum { NUDGED = 2 };
void platform_nudge(struct cpu *cpu);

/* ---- Futexes. A function that takes a CPU gives -EINTR if attention is raised meanwhile. ----- */

struct futex {
    void *word;
    bool shared; /* known by the page that is mapped there, and not by its address */
};
#define FUTEX_ANY UINT32_MAX

/* Sleeps if the word holds `value`. Returns 0, -EAGAIN if it does not, or -ETIMEDOUT. */
int platform_futex_wait(const struct cpu *cpu, struct futex futex, uint32_t value, uint32_t bits,
                        int clock, int64_t deadline);

/* Wakes up to `count` of those that sleep with one of these bits, and returns how many. */
int platform_futex_wake(struct futex futex, int count, uint32_t bits);

/* Wakes some, and moves others to the word `to`. With a `value`, only if the word holds it. */
int platform_futex_requeue(struct futex futex, const uint32_t *value, int woken, void *to,
                           int moved);

#endif
