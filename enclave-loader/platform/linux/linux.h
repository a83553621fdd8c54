/* Shared by the files of the Linux platform. */
#ifndef PLATFORM_LINUX_H
#define PLATFORM_LINUX_H

#include "platform/linux/offsets.h"
#include "platform/platform.h"

#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KICK_SIGNAL SIGURG

extern uint32_t xsave_components; /* XCR0 */

/* Returns -error, after noting the shortage that it may stand for. */
int host_failure(int error);

/* The same for a call that maps memory. */
int host_mapping_failure(int error);

/* The result of a libc call as the platform gives it: itself, or a negative errno. */
static inline long host(long result)
{
    return result < 0 ? host_failure(errno) : result;
}

/* Maps inaccessible pages exactly there, if nothing is: it mends a hole in a reservation. */
int reserve_at(uint64_t address, uint64_t size);

/* The soft value of an RLIMIT_*, which is UINT64_MAX if there is none. */
uint64_t host_limit(int resource);

/* A system call that may block. Returns -EINTR if attention is raised before it ends. */
long host_block(const struct cpu *cpu, long number, long a, long b, long c, long d, long e, long f);
long host_block4(const struct cpu *cpu, long number, long a, long b, long c, long d);

/*
 * The same with a CPU. With NULL, a call that nothing interrupts. Neither adds a frame: after a
 * system call the CPU mispredicts the return from each frame that was open during it.
 */
static inline long host_call(const struct cpu *cpu, long number, long a, long b, long c, long d)
{
    if (cpu)
        return host_block4(cpu, number, a, b, c, d);
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = 0, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number < 0 ? host_failure((int)-number) : number;
}

/* Fills in `out` and returns it, or returns NULL for NEVER. */
static inline struct timespec *host_timespec(struct timespec *out, int64_t time)
{
    *out = (struct timespec){time / SECOND, time % SECOND};
    return time == NEVER ? NULL : out;
}

bool threads_init(void);

/*
 * Returns once no mpx thread is in a cfi_guard, or at the target of one, that it began before the
 * call. Each call has a number, and a CPU notes the latest when it is seen to be in none.
 */
void await_mpx_guards(void);
extern _Atomic uint64_t latest_await;

pid_t cpu_host_id(const struct cpu *cpu);

/* The CPU on whose signal stack `address` lies, or NULL. */
struct cpu *cpu_of_signal_stack(uint64_t address);

/* If `rip`, in approved code that ends at `end`, is inside a cfi_guard: its jump or call. Or NULL.
 */
const uint8_t *cfi_guard_transfer(const uint8_t *rip, const uint8_t *end, bool mpx);

/* Whether the bytes may hold a bound check with a SIB byte or a displacement. */
bool may_hold_long_check(const uint8_t *code, size_t size);

/* Places in switch.S. */
extern const char enter_begin[], enter_end[], gate_return_begin[], gate_return_end[];
extern const char leave_domain[];
extern const char block_begin[], block_end[], block_interrupted[];
extern const char recoverable_begin[], recoverable_end[], recoverable_failed[];

/* Each returns false if it faulted. */
bool try_fsgsbase(void);
bool try_bound_check(const uint8_t *bounds, int which, uint64_t address);
bool try_long_bound_check(uint64_t address);
void load_bounds(const uint8_t *bounds);

#endif
