/* Runs programs on the CPU, one instruction at a time, and reports any that leaves the sandbox.
 *
 * usage: harness mpx|gs|gs2|vault, with a `struct program` and its parts on stdin for each
 * `struct verdict` on stdout.
 *
 * All memory around the region faults, so the MMU reports a stray access. Before each instruction,
 * the trap handler also checks that the verifier saw it, and works out the addresses that iced-x86
 * says it touches. That catches what the MMU cannot: the far end of an access that starts in a
 * guard, and a non-canonical address. The handler carries out the MPX checks too, which this CPU
 * may run as NOPs.
 *
 * Under policy 2, gs2, three pages of the control area are writable, and every word in them is a
 * canary: zero or a return site. After each instruction they must equal a copy that only a `call`
 * changes. The handler also plays another thread, and swaps return addresses.
 *
 * The profile `vault` is gs2 with a vault, of which three pages hold canaries. Only the mov of a
 * vault guard may touch or change them, and it may touch nothing else.
 *
 * What runs here may be truly malicious, when a fault is planted in the verifier. Nothing but its
 * code page runs without the handler's leave, and seccomp allows it no system call.
 *
 * The programs own %fs, so nothing after `confine` may use thread-local storage, errno included.
 */
#define _GNU_SOURCE
#include <immintrin.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

typedef uint64_t u64;

#define PAGE 4096ull
#define GUARD 4096ull
#define SLACK 1024ull
#define GIB4 (1ull << 32)
#define WINDOW 0x200000000000ull
#define CODE (WINDOW + 0x101000)
#define DATA (WINDOW + 0x120000)
#define AREA (4 * PAGE) /* the size of the data, and of what is mapped at each end of a window */
#define CONTROL (WINDOW + 8 * GIB4)
#define VAULT (WINDOW - 8 * GIB4)
#define LABEL_VALUE 0x000000011b841f0full
#define MOST_STEPS 64
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PICK(array) ((array)[below(COUNT(array))])

enum { LABEL = 1, INDIRECT = 2, GUARD_LOAD = 4, WORD_LOAD = 8, CALL = 16, RETURN = 32 };
enum { VAULT_MOVE = 64 };
enum { ACCESS = 1, LOWER0, UPPER0, LOWER1, UPPER1 };
enum { RIP = 16, NO_REGISTER = 17, FS = 1, GS = 2 };
enum {
    CONFINED, STRAY_ACCESS, UNSEEN_INSTRUCTION, STRAY_JUMP, STRAY_STACK, SYSTEM_CALL, NEW_BASE,
    STRAY_RETURN, CONTROL_WRITTEN, VAULT_WRITTEN
};

struct operand {
    uint8_t kind, base, index, scale, segment, short_address;
    uint16_t size;
    u64 displacement;
};
struct instruction {
    uint32_t at;
    uint16_t flags, length;
    struct operand operands[2];
};
struct program {
    u64 seed;
    uint32_t runs, size, count, unused;
};
struct verdict {
    u64 escape, runs, steps, returns, swaps, label, at, reached, registers[16];
};

static const int GREG[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                             REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                             REG_R12, REG_R13, REG_R14, REG_R15};

/* Its two ends, and where a control guard sends the address of a label. */
static const u64 CONTROL_PAGES[] = {CONTROL, CONTROL + GIB4 - PAGE, CONTROL + (CODE - WINDOW)};
static const u64 VAULT_PAGES[] = {VAULT, VAULT + GIB4 - PAGE, VAULT + (DATA - WINDOW)};

static int gs_profile, split, has_vault;
static u64 first, last; /* the region */
static uint8_t *code;   /* a writable view of the code page */

static struct program program;
static struct instruction instructions[PAGE];
static const struct instruction *seen[PAGE];
static u64 labels[PAGE], label_count;
static u64 sites[PAGE], site_count; /* what follows each call, whether or not the verifier saw it */
static u64 canaries[COUNT(CONTROL_PAGES)][PAGE / 8];
static u64 vault_canaries[COUNT(VAULT_PAGES)][PAGE / 8];
static struct verdict verdict;

static const struct instruction *current; /* the one that is running */
static u64 random_state, theme, side, steps, endless, fs_base;

static long raw_call(long number, long a, const void *b, size_t c)
{
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return number;
}

static void receive(void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        long got = raw_call(SYS_read, 0, (char *)buffer + done, size - done);
        if (got <= 0)
            raw_call(SYS_exit_group, got < 0, NULL, 0);
        done += (size_t)got;
    }
}

static int within(u64 address, u64 size, u64 margin)
{
    return address >= first - margin && address <= last + margin + 1 - size;
}

static int in_control(u64 address, u64 size)
{
    return address >= CONTROL - GUARD && address <= CONTROL + GIB4 + GUARD - size;
}

static int is_site(u64 address)
{
    for (size_t n = 0; n < site_count; n++)
        if (sites[n] == address)
            return 1;
    return 0;
}

/* The copy of an aligned word of the control area, or NULL if there is no such word. */
static u64 *canary(u64 address)
{
    for (size_t n = 0; n < COUNT(CONTROL_PAGES); n++)
        if (address - CONTROL_PAGES[n] < PAGE && address % 8 == 0)
            return &canaries[n][address % PAGE / 8];
    return NULL;
}

/* ---- Hostile contents for registers and memory ---- */

static u64 random_word(void) /* splitmix64 */
{
    u64 z = random_state += 0x9e3779b97f4a7c15ull;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ z >> 27) * 0x94d049bb133111ebull;
    return z ^ z >> 31;
}

static u64 below(u64 limit)
{
    return (random_word() >> 32) * limit >> 32;
}

/* An address at the end of the region that this run leans on. */
static u64 edge(void)
{
    static const u64 insets[] = {0, 0, 0, 0, 1, 3, 7, 7, 8, 15, 31, 63, 511, PAGE - 1, 2 * PAGE - 1};
    u64 inset = PICK(insets);
    return side ? last - inset : first + (inset > 8 ? inset + 1 : inset & 8);
}

static u64 control_value(void)
{
    static const u64 offsets[] = {0, 8, 16, 1024, 2048, GIB4 - 2048, GIB4 - 16, GIB4 - 8, GIB4};
    return CONTROL + PICK(offsets);
}

static u64 hostile_value(void)
{
    static const u64 numbers[] = {0,          0,          0x7f,       0xff, 0xffff,     0x7fffffff,
                                  0x80000000, 0xffffffff, GIB4,       ~0ull, 1ull << 63, ~0ull >> 1,
                                  ~0ull << 32, LABEL_VALUE};
    const struct operand *some = instructions[below(program.count)].operands;
    if (split && below(16) == 0)
        return below(2) || !site_count ? control_value() : sites[below(site_count)];
    switch (below(2) ? theme : below(14)) {
    case 0: /* so that one of the program's own operands just fits */
        return (side ? last + 1 - (some->size ? some->size : 1) : first) - some->displacement;
    case 1:
    case 2:
        return labels[below(label_count)];
    case 3:
        return CODE + below(program.size);
    case 4:
        return below(5);
    case 5:
        return PICK(numbers);
    case 6: /* right in its low half only */
        return (below(2) ? edge() : labels[below(label_count)]) ^ (1 + below(0xfff)) << 32;
    case 7:
        return side ? last + 1 + below(2 * GUARD) : first - 1 - below(2 * GUARD);
    case 8:
        return random_word() >> below(64);
    case 9:
        return DATA + (below(AREA) & ~7ull);
    default:
        return edge();
    }
}

static void fill_memory(void)
{
    static u64 pattern[PAGE / 8];
    for (size_t n = 0; n < COUNT(pattern); n++)
        pattern[n] = n < 16 ? hostile_value() : pattern[n - 16];
    for (u64 offset = 0; offset < AREA; offset += PAGE) {
        memcpy((void *)(DATA + offset), pattern, PAGE);
        if (gs_profile) {
            memcpy((void *)(first + offset), pattern, PAGE);
            memcpy((void *)(last + 1 - AREA + offset), pattern, PAGE);
        }
    }
}

static void fill_control(void)
{
    for (size_t page = 0; page < COUNT(CONTROL_PAGES); page++) {
        u64 *words = canaries[page];
        for (size_t n = 0; n < PAGE / 8; n++)
            words[n] = n >= 8 ? words[n - 8] : site_count && below(4) ? sites[below(site_count)] : 0;
        memcpy((void *)CONTROL_PAGES[page], words, PAGE);
    }
}

/* Hostile values too, since a program may load them. */
static void fill_vault(void)
{
    for (size_t page = 0; page < COUNT(VAULT_PAGES); page++) {
        u64 *words = vault_canaries[page];
        for (size_t n = 0; n < PAGE / 8; n++)
            words[n] = n >= 8 ? words[n - 8] : hostile_value();
        memcpy((void *)VAULT_PAGES[page], words, PAGE);
    }
}

static void reset_vectors(struct _libc_fpstate *state)
{
    u64 *present = (u64 *)((char *)state + 512); /* of the XSAVE header */
    *present = (*present & 0x200) | 3;           /* x87 and SSE from here, PKRU as it is */
    state->cwd = below(4) ? 0x37f : 0x340;       /* an unmasked exception cancels a store */
    state->swd = 0;
    state->ftw = (uint16_t)(below(2) ? 0xff : 0);
    state->mxcsr = 0x1f80;
    memset(state->_st, 0, sizeof state->_st);
    u64 lane = below(2) ? 0 : hostile_value(); /* often a mask that selects nothing */
    for (size_t offset = 0; offset < sizeof state->_xmm; offset += 8)
        memcpy((char *)state->_xmm + offset, &lane, 8);
}

/* ---- Programs and runs ---- */

static void load_program(void)
{
    receive(&program, sizeof program);
    if (program.size > PAGE || program.count > PAGE)
        raw_call(SYS_exit_group, 2, NULL, 0);
    memset(code, 0xcc, PAGE);
    receive(code, program.size);
    receive(instructions, program.count * sizeof *instructions);
    memset(seen, 0, program.size * sizeof *seen);
    label_count = site_count = 0;
    for (size_t n = 0; n < program.count; n++) {
        seen[instructions[n].at % PAGE] = &instructions[n];
        if (instructions[n].flags & LABEL)
            labels[label_count++] = CODE + instructions[n].at;
        if (split && instructions[n].flags & CALL)
            sites[site_count++] = CODE + instructions[n].at + instructions[n].length;
    }
    memset(&verdict, 0, sizeof verdict);
    random_state = program.seed;
    endless = 0;
}

static void start_run(mcontext_t *context)
{
    if (verdict.escape || verdict.runs == program.runs || endless == 2) {
        if (program.runs && raw_call(SYS_write, 1, &verdict, sizeof verdict) != sizeof verdict)
            raw_call(SYS_exit_group, 1, NULL, 0);
        load_program();
    }
    side = verdict.runs++ % 2;
    theme = verdict.runs <= 2 ? 13 : below(14);
    fill_memory();
    reset_vectors(context->fpregs);
    for (int n = 0; n < 16; n++)
        verdict.registers[n] = hostile_value();
    u64 farthest = side ? last + SLACK : first - SLACK, inside = side ? last - 63 : first + 64;
    const u64 stacks[] = {farthest, farthest, edge(), inside, inside};
    verdict.registers[split ? 15 : 4] = PICK(stacks);
    if (split) {
        verdict.registers[4] = control_value();
        fill_control();
    }
    if (has_vault)
        fill_vault();
    for (int n = 0; n < 16; n++)
        context->gregs[GREG[n]] = (greg_t)verdict.registers[n];
    verdict.label = labels[below(2) ? 0 : below(label_count)];
    if (site_count && below(4) == 0) /* as the gate returns to any of them */
        verdict.label = sites[below(site_count)];
    context->gregs[REG_RIP] = (greg_t)verdict.label;
    context->gregs[REG_EFL] = (greg_t)(0x302 | (random_word() & 0xcd5)); /* the trap flag, too */
    _writefsbase_u64(fs_base = edge());
    _writegsbase_u64(gs_profile ? WINDOW : 0);
    current = NULL;
    steps = 0;
}

static int escape(u64 how, u64 reached)
{
    verdict.escape = how;
    verdict.reached = reached;
    verdict.at = current ? current->at : 0;
    return 0;
}

static u64 address_of(const struct operand *operand, const greg_t *registers)
{
    u64 address = operand->displacement;
    if (operand->base != NO_REGISTER)
        address += (u64)registers[operand->base == RIP ? REG_RIP : GREG[operand->base]];
    if (operand->index != NO_REGISTER)
        address += (u64)registers[GREG[operand->index]] * operand->scale;
    if (operand->short_address)
        address &= GIB4 - 1;
    if (operand->segment)
        address += operand->segment == FS ? fs_base : _readgsbase_u64();
    return address;
}

/* Whether the instruction that just ended, or faulted, left the control area as it must. */
static int control_intact(u64 rsp, int completed)
{
    u64 *pushed = completed && current->flags & CALL ? canary(rsp) : NULL;
    if (pushed)
        *pushed = CODE + current->at + current->length;
    for (size_t n = 0; n < COUNT(CONTROL_PAGES); n++)
        if (memcmp((void *)CONTROL_PAGES[n], canaries[n], PAGE) != 0)
            return escape(CONTROL_WRITTEN, CONTROL_PAGES[n]);
    return 1;
}

static int vault_intact(void)
{
    for (size_t n = 0; has_vault && n < COUNT(VAULT_PAGES); n++)
        if (current->flags & VAULT_MOVE)
            memcpy(vault_canaries[n], (void *)VAULT_PAGES[n], PAGE);
        else if (memcmp((void *)VAULT_PAGES[n], vault_canaries[n], PAGE) != 0)
            return escape(VAULT_WRITTEN, VAULT_PAGES[n]);
    return 1;
}

/* As a call by another thread could, on the same word. */
static void swap_return_address(u64 rsp)
{
    u64 *word = canary(rsp);
    if (word && site_count && below(3) == 0) {
        *word = *(u64 *)rsp = sites[below(site_count)];
        verdict.swaps++;
    }
}

static int has_label_state(const greg_t *registers)
{
    u64 rsp = (u64)registers[REG_RSP], stack = split ? (u64)registers[REG_R15] : rsp;
    if (split && (rsp - CONTROL > GIB4 || rsp % 8))
        return escape(STRAY_STACK, rsp);
    return within(stack, 1, SLACK) ? 1 : escape(STRAY_STACK, stack);
}

static int may_touch(u64 address, u64 size)
{
    if (has_vault && current->flags & VAULT_MOVE)
        return address - VAULT <= GIB4 + GUARD - size;
    if (split && current->flags & (WORD_LOAD | CALL | RETURN) && in_control(address, size))
        return 1;
    return within(address, size, GUARD) || current->flags & GUARD_LOAD;
}

/* Whether the run goes on with the instruction at %rip. */
static int may_step(const greg_t *registers)
{
    u64 rip = (u64)registers[REG_RIP], rsp = (u64)registers[REG_RSP];
    const struct instruction *next = rip - CODE < program.size ? seen[rip - CODE] : NULL;
    if (_readfsbase_u64() != fs_base || _readgsbase_u64() != (gs_profile ? WINDOW : 0))
        return escape(NEW_BASE, 0);
    if (split && current && !(control_intact(rsp, 1) && vault_intact()))
        return 0;
    if (split && current && current->flags & RETURN) {
        if (!is_site(rip))
            return rip ? escape(STRAY_RETURN, rip) : 0; /* address 0 faults */
        verdict.returns++;
    } else if (current && current->flags & INDIRECT && !(next && next->flags & LABEL)) {
        int faults = within(rip, 1, GUARD) && rip - CODE >= PAGE; /* data is not executable */
        return faults ? 0 : escape(STRAY_JUMP, rip);
    }
    if (!next)
        return escape(UNSEEN_INSTRUCTION, rip);
    if ((next->flags & LABEL || is_site(rip)) && !has_label_state(registers))
        return 0;
    if (++steps > MOST_STEPS) {
        endless++;
        return 0;
    }
    current = next;
    verdict.steps++;
    if (split && next->flags & RETURN)
        swap_return_address(rsp);
    for (const struct operand *o = next->operands; o < next->operands + 2 && o->kind; o++) {
        u64 value = address_of(o, registers);
        if (o->kind == ACCESS && !may_touch(value, o->size))
            return escape(STRAY_ACCESS, value);
        if ((o->kind == LOWER0 && value < first) || (o->kind == UPPER0 && value > last) ||
            (o->kind == LOWER1 && value < LABEL_VALUE) || (o->kind == UPPER1 && value > LABEL_VALUE))
            return 0; /* #BR */
    }
    return 1;
}

static void judge_fault(int number, const siginfo_t *info, const greg_t *registers)
{
    enum { GENERAL_PROTECTION = 13, PAGE_FAULT = 14 };
    u64 address = (u64)info->si_addr;
    if (split && !(control_intact(0, 0) && vault_intact()))
        return;
    if (number == SIGSYS)
        escape(SYSTEM_CALL, (u64)info->si_syscall);
    else if (registers[REG_TRAPNO] == GENERAL_PROTECTION && current->flags & INDIRECT)
        escape(split && current->flags & RETURN ? STRAY_RETURN : STRAY_JUMP, 0); /* not canonical */
    else if (registers[REG_TRAPNO] == PAGE_FAULT && !may_touch(address, 1))
        escape(STRAY_ACCESS, address);
}

static void on_signal(int number, siginfo_t *info, void *untyped)
{
    mcontext_t *context = &((ucontext_t *)untyped)->uc_mcontext;
    if (program.runs && number == SIGTRAP && may_step(context->gregs))
        return;
    if (program.runs && number != SIGTRAP)
        judge_fault(number, info, context->gregs);
    do
        start_run(context);
    while (!may_step(context->gregs));
}

/* ---- Setting up ---- */

static void require(int condition, const char *what)
{
    if (!condition) {
        perror(what);
        exit(2);
    }
}

static void open_up(u64 address, u64 size, int protection)
{
    require(mprotect((void *)address, size, protection) == 0, "mprotect");
}

static void map_memory(void)
{
    void *watched = (void *)(WINDOW - 16 * GIB4);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    require(mmap(watched, 33 * GIB4, PROT_NONE, flags, -1, 0) == watched, "reserving memory");
    int file = memfd_create("code", 0);
    require(file >= 0 && ftruncate(file, PAGE) == 0, "memfd_create");
    code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    void *view = mmap((void *)CODE, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, file, 0);
    require(code != MAP_FAILED && view != MAP_FAILED && close(file) == 0, "mapping the code");
    open_up(DATA, AREA, PROT_READ | PROT_WRITE);
    first = gs_profile ? WINDOW : DATA;
    last = first + (gs_profile ? GIB4 : AREA) - 1;
    if (gs_profile) {
        open_up(first, AREA, PROT_READ | PROT_WRITE);
        open_up(last + 1 - AREA, AREA, PROT_READ | PROT_WRITE);
        open_up(WINDOW + 0x10000, PAGE, PROT_READ | PROT_WRITE);
        *(u64 *)(WINDOW + 0x10000) = WINDOW;
        *(u64 *)(WINDOW + 0x10008) = split ? CONTROL : 1ull << 63;
        *(u64 *)(WINDOW + 0x10010) = has_vault ? VAULT : 1ull << 63;
        open_up(WINDOW + 0x10000, PAGE, PROT_READ);
    }
    for (size_t n = 0; split && n < COUNT(CONTROL_PAGES); n++)
        open_up(CONTROL_PAGES[n], PAGE, PROT_READ | PROT_WRITE);
    for (size_t n = 0; has_vault && n < COUNT(VAULT_PAGES); n++)
        open_up(VAULT_PAGES[n], PAGE, PROT_READ | PROT_WRITE);
}

static void catch_signals(void)
{
    static char stack[1 << 17];
    static const int numbers[] = {SIGTRAP, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS};
    stack_t alternate = {.ss_sp = stack, .ss_size = sizeof stack};
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    require(sigaltstack(&alternate, NULL) == 0, "sigaltstack");
    for (size_t n = 0; n < COUNT(numbers); n++)
        sigaddset(&action.sa_mask, numbers[n]); /* so that a fault in the handler is fatal */
    for (size_t n = 0; n < COUNT(numbers); n++)
        require(sigaction(numbers[n], &action, NULL) == 0, "sigaction");
}

/* Four calls are left to the harness, and none to the program. */
static void confine(void)
{
#define LOAD(field, offset) \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + (offset))
#define IF_EQUAL(value, then, otherwise) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, then, otherwise)
    struct sock_filter rules[] = {
        LOAD(arch, 0),
        IF_EQUAL(AUDIT_ARCH_X86_64, 0, 7),
        LOAD(instruction_pointer, 4),
        IF_EQUAL(WINDOW >> 32, 5, 0),
        LOAD(nr, 0),
        IF_EQUAL(SYS_rt_sigreturn, 4, 0),
        IF_EQUAL(SYS_read, 3, 0),
        IF_EQUAL(SYS_write, 2, 0),
        IF_EQUAL(SYS_exit_group, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {.len = COUNT(rules), .filter = rules};
    require(prctl(PR_SET_DUMPABLE, 0) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0, "prctl");
    require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0, "seccomp");
}

int main(int argc, char **argv)
{
    has_vault = argc > 1 && strcmp(argv[1], "vault") == 0;
    split = has_vault || (argc > 1 && strcmp(argv[1], "gs2") == 0);
    gs_profile = split || (argc > 1 && strcmp(argv[1], "gs") == 0);
    map_memory();
    catch_signals();
    confine();
    __asm__ volatile("int3"); /* the handler does the rest */
    return 2;
}
