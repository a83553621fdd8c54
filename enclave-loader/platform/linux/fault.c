/* Faults and kicks, and the checks that this machine can confine a domain at all. */
#include "platform/linux/linux.h"
#include "occlum_loader.h"

#include <cpuid.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <ucontext.h>

enum { TRAP_FLAG = 0x100, RESUME_FLAG = 0x10000 };
enum { XSAVE_MXCSR = 24, XSAVE_HEADER = 512, XSAVE_BOUNDS = 960, XSAVE_BNDCFGU = 1024 };

uint32_t xsave_components;

static const int handled[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, KICK_SIGNAL};
static struct sigaction host_actions[NSIG];
static bool mpx_enforced, long_checks_misread;
static _Atomic bool handlers_unsafe;
static const char *unusable;

static bool between(uint64_t address, const char *begin, const char *end)
{
    return address >= (uint64_t)begin && address < (uint64_t)end;
}

/* Makes the signal's return go to leave_domain. sigreturn brings the vector state back for it. */
static void leave(struct cpu *cpu, greg_t *reg)
{
    reg[REG_RIP] = (greg_t)leave_domain;
    reg[REG_RSP] = (greg_t)cpu->host_rsp;
    reg[REG_R11] = (greg_t)cpu;
    reg[REG_EFL] = PLAIN_FLAGS;
}

static void save_and_leave(struct cpu *cpu, greg_t *reg)
{
    for (int i = 0; i < REGISTERS; i++)
        cpu->context.reg[i] = (uint64_t)reg[i];
    cpu->context.reg[RFLAGS] &= ~(uint64_t)(TRAP_FLAG | RESUME_FLAG);
    leave(cpu, reg);
}

static const struct code_range *in_code(const struct cpu *cpu, uint64_t rip)
{
    return code_range_at(cpu->confinement->code, rip);
}

static uint64_t guard_transfer(const struct cpu *cpu, uint64_t rip)
{
    const uint8_t *end = (const uint8_t *)in_code(cpu, rip)->end;
    return (uint64_t)cfi_guard_transfer((const uint8_t *)rip, end, cpu->confinement->mpx);
}

/* Anywhere else than these places, `attention` will be looked at before the domain runs again. */
static void on_kick(struct cpu *cpu, greg_t *reg)
{
    uint64_t rip = (uint64_t)reg[REG_RIP];
    reg[REG_EFL] &= ~TRAP_FLAG;
    if (cpu->mpx && cpu->in_domain && in_code(cpu, rip)) { /* the answer to await_mpx_guards */
        if (guard_transfer(cpu, rip))
            reg[REG_EFL] |= TRAP_FLAG;
        else
            cpu->clear_as_of = latest_await;
    }
    if (!cpu->attention)
        return;
    if (between(rip, block_begin, block_end))
        reg[REG_RIP] = (greg_t)block_interrupted;
    else if (between(rip, enter_begin, enter_end) ||
             between(rip, gate_return_begin, gate_return_end))
        leave(cpu, reg);
    else if (cpu->in_domain && in_code(cpu, rip)) {
        if (guard_transfer(cpu, rip))
            reg[REG_EFL] |= TRAP_FLAG; /* step until the guard is past */
        else
            save_and_leave(cpu, reg);
    }
}

/* What an access to this address says of the control area: FAULT_PLAIN if nothing. */
static enum fault_kind control_fault(const struct confinement *confinement, uint64_t address)
{
    const uint64_t start = confinement->control_start, end = confinement->control_end;
    if (!start || address < start - OCCLUM_GUARD_SIZE || address >= end + OCCLUM_GUARD_SIZE)
        return FAULT_PLAIN;
    return address >= start && address < end ? FAULT_CONTROL_FULL : FAULT_CONTROL_END;
}

static void on_domain_fault(struct cpu *cpu, int signal, const siginfo_t *info, greg_t *reg)
{
    uint64_t rip = (uint64_t)reg[REG_RIP], address = (uint64_t)info->si_addr;
    enum fault_kind kind =
        signal == SIGSEGV ? control_fault(cpu->confinement, address) : FAULT_PLAIN;
    if (kind == FAULT_CONTROL_FULL && cpu->on_control_fault(cpu, address))
        return;

    /* Outside the code, the fault is a ret's, or a guard's jump to a label forged in data. */
    uint64_t transfer = in_code(cpu, rip) ? guard_transfer(cpu, rip) : 0;
    if (kind == FAULT_PLAIN && (transfer || !in_code(cpu, rip)))
        kind = !rip && cpu->confinement->control_start ? FAULT_NO_RETURN : FAULT_IN_GUARD;
    if (transfer) /* which step of the guard failed would say something of the bytes it loaded */
        reg[REG_RIP] = (greg_t)transfer;
    cpu->fault = kind == FAULT_PLAIN ? (struct fault){signal, info->si_code, address, kind}
                                     : (struct fault){.signal = SIGSEGV, .kind = kind};
    save_and_leave(cpu, reg);
}

/* Gives the host a signal that is its own, as if this handler were not there. */
static void pass_on(int signal, siginfo_t *info, void *context)
{
    const struct sigaction *action = &host_actions[signal];
    if (action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN) {
        if (action->sa_flags & SA_SIGINFO)
            action->sa_sigaction(signal, info, context);
        else
            action->sa_handler(signal);
    } else if (signal != KICK_SIGNAL) {
        sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        raise(signal);
    }
}

__attribute__((noinline)) static void dispatch(struct cpu *cpu, int signal, siginfo_t *info,
                                               ucontext_t *context)
{
    greg_t *reg = context->uc_mcontext.gregs;
    bool fault = signal != KICK_SIGNAL && info->si_code > 0;
    bool step = fault && signal == SIGTRAP && (reg[REG_EFL] & TRAP_FLAG);

    if (cpu && (signal == KICK_SIGNAL || step))
        on_kick(cpu, reg);
    else if (fault && cpu && cpu->in_domain)
        on_domain_fault(cpu, signal, info, reg);
    else if (fault && between((uint64_t)reg[REG_RIP], recoverable_begin, recoverable_end))
        reg[REG_RIP] = (greg_t)recoverable_failed;
    else
        pass_on(signal, info, context);
}

/*
 * Starts with the domain's FS base, so nothing may use TLS until that is swapped. qemu 7.2 also
 * leaves the stack misaligned.
 */
__attribute__((force_align_arg_pointer, no_stack_protector, no_sanitize("address", "undefined")))
static void on_signal(int signal, siginfo_t *info, void *context)
{
    struct cpu *cpu = cpu_of_signal_stack((uint64_t)__builtin_frame_address(0));
    uint64_t fs = 0;
    if (cpu)
        __asm__ volatile("cld; rdfsbase %0; wrfsbase %1"
                         : "=&r"(fs)
                         : "r"(cpu->host_fs)
                         : "memory");
    dispatch(cpu, signal, info, context);
    if (cpu)
        __asm__ volatile("wrfsbase %0" : : "r"(fs) : "memory");
}

void platform_clear_vectors(struct context *context)
{
    const uint32_t mxcsr = DEFAULT_MXCSR;
    memset(context->xsave, 0, sizeof context->xsave);
    memcpy(context->xsave + XSAVE_MXCSR, &mxcsr, sizeof mxcsr);
}

void platform_clear_context(struct context *context)
{
    memset(context->reg, 0, sizeof context->reg);
    context->reg[RFLAGS] = PLAIN_FLAGS;
    context->module = 0;
    platform_clear_vectors(context);
}

void platform_set_bounds(struct confinement *confinement, uint64_t first, uint64_t last,
                         uint64_t label)
{
    const uint64_t bounds[] = {first, ~last, label, ~label}; /* upper bounds are kept inverted */
    memset(confinement->bounds, 0, sizeof confinement->bounds);
    memcpy(confinement->bounds + XSAVE_BOUNDS, bounds, sizeof bounds);
    confinement->bounds[XSAVE_HEADER] = STATE_MPX;
    confinement->bounds[XSAVE_BNDCFGU] = 3; /* enabled, BNDPRESERVE */
    confinement->mpx = true;
}

static bool probe_mpx(void)
{
    if ((xsave_components & STATE_MPX) != STATE_MPX)
        return false;
    struct confinement probe, none = {0};
    platform_set_bounds(&probe, 0x1000, 0x1fff, 0x5000);
    const uint8_t *b = probe.bounds;
    bool exact = try_bound_check(b, 0, 0x1000) && try_bound_check(b, 0, 0x1fff) &&
                 !try_bound_check(b, 0, 0xfff) && !try_bound_check(b, 0, 0x2000) &&
                 try_bound_check(b, 1, 0x5000) && !try_bound_check(b, 1, 0x4fff) &&
                 !try_bound_check(b, 1, 0x5001);
    load_bounds(b);
    long_checks_misread = !try_long_bound_check(0x1000);
    load_bounds(none.bounds);
    return exact;
}

static const char *probe(void)
{
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !(c & bit_OSXSAVE))
        return "this CPU or kernel lacks XSAVE";
    __asm__("xgetbv" : "=a"(xsave_components), "=d"(d) : "c"(0));
    for (unsigned component = 2; component < 8; component++) {
        __cpuid_count(0xd, component, a, b, c, d);
        if ((xsave_components >> component & 1) && a + b > sizeof((struct context *)0)->xsave)
            return "this CPU's XSAVE layout is unknown";
    }
    if (!try_fsgsbase())
        return "this CPU or kernel lacks FSGSBASE (Linux has it from 5.9)";
    if (personality(0xffffffff) & (READ_IMPLIES_EXEC | ADDR_COMPAT_LAYOUT))
        return "this process has a legacy personality, so its data could be executable";
    if (!threads_init())
        return platform_shortage_text(platform_take_shortage(-ENOMEM));
    mpx_enforced = probe_mpx();
    return NULL;
}

static void init(void)
{
    struct sigaction action = {.sa_sigaction = on_signal,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    sigset_t ours, before;
    sigfillset(&action.sa_mask);
    sigemptyset(&ours);
    for (size_t i = 0; i < sizeof handled / sizeof *handled; i++) {
        sigaddset(&ours, handled[i]);
        if (sigaction(handled[i], &action, &host_actions[handled[i]]))
            unusable = "cannot handle faults";
    }
    pthread_sigmask(SIG_UNBLOCK, &ours, &before);
    if (!unusable)
        unusable = probe();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

const char *platform_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init);
    return unusable;
}

/* A CPU's thread blocks every signal but these, so no other handler can run on it. */
void platform_check_handlers(void)
{
    bool unsafe = false;
    for (size_t i = 0; i < sizeof handled / sizeof *handled; i++) {
        struct sigaction action;
        unsafe |= sigaction(handled[i], NULL, &action) || !(action.sa_flags & SA_ONSTACK);
    }
    handlers_unsafe = unsafe;
}

const char *platform_refuses_returns(void)
{
    if (!syscall(SYS_msync, 0, OCCLUM_PAGE_SIZE, MS_ASYNC) || errno != ENOMEM)
        return "policy 2 needs address 0 to fault, and this process has memory there (the "
               "personality MMAP_PAGE_ZERO maps it)";
    if (handlers_unsafe)
        return "policy 2 needs the runtime's signal handlers, and the host has replaced one with a "
               "handler that lacks SA_ONSTACK";
    return NULL;
}

bool platform_enforces_mpx(void)
{
    return mpx_enforced;
}

bool platform_misreads(const uint8_t *code, size_t size)
{
    return long_checks_misread && may_hold_long_check(code, size);
}

/* Searches whole pages, as all of a page is executable. */
static int object_holds(struct dl_phdr_info *object, size_t size, void *label)
{
    const uint64_t page = OCCLUM_PAGE_SIZE;
    (void)size;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const Elf64_Phdr *header = &object->dlpi_phdr[i];
        uint64_t start = (object->dlpi_addr + header->p_vaddr) & -page;
        uint64_t end = (object->dlpi_addr + header->p_vaddr + header->p_memsz + page - 1) & -page;
        if (header->p_type == PT_LOAD && (header->p_flags & PF_X) &&
            memmem((const void *)start, end - start, label, sizeof(uint64_t)))
            return 1;
    }
    return 0;
}

bool platform_holds_label(uint32_t id)
{
    uint64_t label = (uint64_t)id << 32 | OCCLUM_LABEL_MAGIC;
    return dl_iterate_phdr(object_holds, &label);
}
