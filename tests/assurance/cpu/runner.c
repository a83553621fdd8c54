/* Runs single instructions on the CPU: reads cases on stdin, writes a result for each on stdout.
 *
 * Each instruction stands alone among int3 bytes, so a signal follows it whatever it does. The
 * handler records the context, rewrites it for the next case, and returns into that.
 * native.py gives the addresses as macros, and mirrors the two structures. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

enum { PAGE = 4096, INT3 = 0xcc, SLOT = 16, PAGES = 5 };
/* Offsets in a signal frame's XSAVE area. */
enum { MXCSR_MASK = 28, X87_REGISTERS = 32, XMM = 160, XMM_END = 416, FEATURES = 512, YMM = 576 };

struct input {
    uint64_t registers[16], flags, rip;
    uint8_t code[SLOT];
    uint8_t memory[64]; /* repeated over the writable pages */
    uint8_t fpu[XMM_END]; /* as fxsave lays it out; both halves of a ymm register are alike */
};

struct result {
    uint64_t registers[16], rip, trap, fault_address;
    uint64_t first_changed, last_changed; /* 0 if no byte of memory changed */
};

static const int NUMBERED[16] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                 REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                 REG_R12, REG_R13, REG_R14, REG_R15};
static const uint64_t WRITABLE[PAGES] = {WINDOW, DATA, WINDOW + (1ULL << 32) - PAGE,
                                         CONTROL, CONTROL + (1ULL << 32) - PAGE};

static struct input inputs[CODE_SIZE / SLOT];
static struct result results[CODE_SIZE / SLOT];
static size_t count, started;
static uint8_t before[PAGE], *writable_code;
static unsigned long own_fs;

static void require(int condition, const char *what) {
    if (!condition) {
        perror(what);
        _exit(1);
    }
}

static void record(const mcontext_t *context, const siginfo_t *info, size_t number) {
    struct result *result = &results[number];
    for (int r = 0; r < 16; r++)
        result->registers[r] = context->gregs[NUMBERED[r]];
    result->rip = context->gregs[REG_RIP];
    result->trap = context->gregs[REG_TRAPNO];
    result->fault_address = (uint64_t)info->si_addr;
    for (int p = 0; p < PAGES; p++) {
        const uint8_t *page = (const uint8_t *)WRITABLE[p];
        if (memcmp(page, before, PAGE) == 0)
            continue;
        for (int i = 0; i < PAGE; i++) {
            if (page[i] == before[i])
                continue;
            result->last_changed = WRITABLE[p] + i;
            if (!result->first_changed)
                result->first_changed = result->last_changed;
        }
    }
    memset(writable_code + (inputs[number].rip - CODE), INT3, SLOT);
}

static void prepare(mcontext_t *context, const struct input *input) {
    for (int r = 0; r < 16; r++)
        context->gregs[NUMBERED[r]] = input->registers[r];
    context->gregs[REG_EFL] = input->flags;
    context->gregs[REG_RIP] = input->rip;
    uint8_t *area = (uint8_t *)context->fpregs;
    memcpy(area, input->fpu, MXCSR_MASK);
    memcpy(area + X87_REGISTERS, input->fpu + X87_REGISTERS, XMM_END - X87_REGISTERS);
    memcpy(area + YMM, input->fpu + XMM, XMM_END - XMM);
    area[FEATURES] |= 7; /* x87, SSE and AVX */
    for (size_t at = 0; at < PAGE; at += sizeof input->memory)
        memcpy(before + at, input->memory, sizeof input->memory);
    for (int p = 0; p < PAGES; p++)
        memcpy((void *)WRITABLE[p], before, PAGE);
    memcpy(writable_code + (input->rip - CODE), input->code, SLOT);
}

/* Until the last case is done %fs is the cases', so nothing here may use thread-local data. */
static void on_signal(int number, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    (void)number;
    if (started)
        record(machine, info, started - 1);
    if (started < count) {
        prepare(machine, &inputs[started++]);
        return;
    }
    syscall(SYS_arch_prctl, ARCH_SET_FS, own_fs);
    require(fwrite(results, sizeof *results, count, stdout) == count && !fflush(stdout), "write");
    _exit(0);
}

static void map_window(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    void *start = (void *)(WINDOW - (1ULL << 32));
    require(mmap(start, 5ULL << 32, PROT_NONE, flags, -1, 0) == start, "window");
    for (int p = 0; p < PAGES; p++)
        require(!mprotect((void *)WRITABLE[p], PAGE, PROT_READ | PROT_WRITE), "data");
    require(!mprotect((void *)BASE_PAGE, PAGE, PROT_READ | PROT_WRITE), "base page");
    *(uint64_t *)BASE_PAGE = WINDOW;
    require(!mprotect((void *)BASE_PAGE, PAGE, PROT_READ), "base page");

    int file = memfd_create("code", 0);
    require(file >= 0 && !ftruncate(file, CODE_SIZE), "code");
    writable_code = mmap(NULL, CODE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    const void *code =
        mmap((void *)CODE, CODE_SIZE, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, file, 0);
    require(writable_code != MAP_FAILED && code != MAP_FAILED, "code");
    memset(writable_code, INT3, CODE_SIZE);
}

int main(void) {
    static uint8_t stack[1 << 17];
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    require(__builtin_cpu_supports("avx"), "the CPU has no AVX");
    count = fread(inputs, sizeof *inputs, CODE_SIZE / SLOT, stdin);
    map_window();
    stack_t alternate = {.ss_sp = stack, .ss_size = sizeof stack};
    require(!sigaltstack(&alternate, NULL), "sigaltstack");
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        require(!sigaction(signals[i], &action, NULL), "sigaction");
    struct itimerval endless = {.it_value.tv_sec = 60}; /* of CPU time */
    require(!setitimer(ITIMER_PROF, &endless, NULL), "setitimer");
    require(!syscall(SYS_arch_prctl, ARCH_GET_FS, &own_fs), "fs");
    require(!syscall(SYS_arch_prctl, ARCH_SET_GS, WINDOW), "gs");
    require(!syscall(SYS_arch_prctl, ARCH_SET_FS, FS_BASE), "fs");
    __builtin_trap();
}
