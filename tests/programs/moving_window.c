/* Runs a single-threaded policy 2 program, and moves its window and its control area at every system
   call, as a fork does once. The old addresses fault. So the program works only if, but for its two
   stack pointers and its return addresses, it holds nothing but offsets.

   moving_window PROGRAM [ARGUMENT...]. It is no sandbox, and serves only what the tests need. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { BASE_PAGE = 0x10000, GATE = 0x11000, BIAS = 0x20000, STACK_TOP = 0x4000000 };
enum { SIZE = 0x70000000, PLACES = 7 };
#define FIRST_PLACE (UINT64_C(0x1000) << 32)
#define TO_CONTROL (UINT64_C(0x100) << 32)

static uint64_t base = FIRST_PLACE, thread_pointer, unused = STACK_TOP;
uint64_t host_stack[4096] __attribute__((aligned(16)));

/* As the gate pushes them. */
struct registers {
    uint64_t number, argument[6], data_stack, *control_stack;
};

/* libc's would set errno, which lies behind the program's %fs. */
static long call(long number, const uint64_t *a)
{
    register uint64_t r10 __asm__("r10") = a[3], r8 __asm__("r8") = a[4], r9 __asm__("r9") = a[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a[0]), "S"(a[1]), "d"(a[2]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}
#define CALL(number, ...) call(number, (const uint64_t[6]){__VA_ARGS__})

/* A bit for each argument that is a pointer. */
static const unsigned char pointers[] = {
    [SYS_read] = 2,  [SYS_write] = 2,         [SYS_open] = 1,    [SYS_close] = 64,
    [SYS_fstat] = 2, [SYS_lseek] = 64,        [SYS_unlink] = 1,  [SYS_clock_gettime] = 2,
    [SYS_fcntl] = 64, [SYS_exit_group] = 64,
};

static long serve(long number, uint64_t *a)
{
    if (number == SYS_mmap && a[3] & MAP_ANONYMOUS && !a[0] && unused + a[1] < SIZE - 4096) {
        uint64_t start = unused;
        unused += (a[1] + 4095) & -4096;
        return (long)start;
    }
    if (number == SYS_munmap)
        return CALL(SYS_madvise, base + a[0], a[1], MADV_DONTNEED);
    if (number == SYS_arch_prctl)
        return thread_pointer = a[1], 0;
    if (number == SYS_readv || number == SYS_writev) {
        struct iovec *given = (void *)(base + a[1]), real[2];
        for (unsigned i = 0; i < a[2] && i < 2; i++)
            real[i] = (struct iovec){(char *)given[i].iov_base + base, given[i].iov_len};
        return a[2] > 2 ? -EINVAL : CALL(number, a[0], (uint64_t)real, a[2]);
    }
    if (number >= (long)sizeof pointers || !pointers[number])
        return number == SYS_mremap ? -ENOMEM : -ENOSYS;
    uint64_t real[6];
    for (int i = 0; i < 6; i++)
        real[i] = a[i] + (pointers[number] >> i & 1 ? base : 0);
    return call(number, real);
}

static void set_bases(void)
{
    ((uint64_t *)(base + BASE_PAGE))[0] = base;
    ((uint64_t *)(base + BASE_PAGE))[1] = base + TO_CONTROL;
    CALL(SYS_arch_prctl, ARCH_SET_GS, base);
    if (thread_pointer)
        CALL(SYS_arch_prctl, ARCH_SET_FS, base + thread_pointer);
}

void on_gate(struct registers *saved)
{
    saved->number = (uint64_t)serve((long)saved->number, saved->argument);
    uint64_t next = FIRST_PLACE + ((((base - FIRST_PLACE) >> 32) + 1) % PLACES << 32);
    uint64_t by = next - base, flags = MREMAP_MAYMOVE | MREMAP_FIXED;
    for (uint64_t *word = saved->control_stack; (uint32_t)(uint64_t)word < STACK_TOP; word++)
        *word += *word ? by : 0;
    if (CALL(SYS_mremap, base, SIZE, SIZE, flags, next) < 0 ||
        CALL(SYS_mremap, base + TO_CONTROL, STACK_TOP, STACK_TOP, flags, next + TO_CONTROL) < 0)
        CALL(SYS_exit_group, 125);
    saved->data_stack += by;
    saved->control_stack += (int64_t)by / 8;
    base = next;
    set_bases();
}

void gate(void);
__asm__("gate: mov %rsp,%r11; lea host_stack+32760(%rip),%rsp\n"
        "push %r11; push %r15; push %r9; push %r8; push %r10; push %rdx; push %rsi; push %rdi\n"
        "push %rax; mov %rsp,%rdi; call on_gate; pop %rax\n"
        "pop %rdi; pop %rsi; pop %rdx; pop %r10; pop %r8; pop %r9; pop %r15; pop %rsp\n"
        "xor %ecx,%ecx; xor %r11d,%r11d; ret");

static char *map(uint64_t address, size_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE | MAP_NORESERVE;
    return mmap((void *)address, size, PROT_READ | PROT_WRITE | PROT_EXEC, flags, -1, 0);
}

int main(int argc, char **argv)
{
    char *window = map(base, SIZE), *control = map(base + TO_CONTROL, STACK_TOP);
    int file = argc > 1 ? open(argv[1], O_RDONLY) : -1;
    if (window == MAP_FAILED || control == MAP_FAILED || read(file, window, 4096) != 4096)
        return 125;
    const Elf64_Ehdr *header = (const void *)window;
    const Elf64_Phdr *segments = (const void *)(window + header->e_phoff);
    for (const Elf64_Phdr *each = segments; each < segments + header->e_phnum; each++)
        if (each->p_type == PT_LOAD &&
            pread(file, window + BIAS + each->p_vaddr, each->p_filesz, (off_t)each->p_offset) < 0)
            return 125;
    memcpy(window + GATE, "\x0f\x1f\x84\x1b" "OCLM\xff\x25\0\0\0\0", 14); /* label; jmp *0(%rip) */
    memcpy(window + GATE + 14, &(void (*)(void)){gate}, 8);

    uint64_t start = STACK_TOP - 8192, *next = (void *)(window + start);
    char *text = window + STACK_TOP - 4096;
    *next++ = (uint64_t)argc - 1;
    for (int i = 1; i < argc; i++) {
        *next++ = (uint64_t)(text - window);
        text = stpcpy(text, argv[i]) + 1;
    }
    const uint64_t rest[] = {0,        0, AT_PHDR,   header->e_phoff, AT_PHENT, sizeof *segments,
                             AT_PHNUM, header->e_phnum, AT_PAGESZ, 4096, 48, GATE, 0, 0};
    memcpy(next, rest, sizeof rest);
    set_bases();
    __asm__ volatile("mov %0,%%rsp; mov %1,%%r15; jmp *%2"
                     :
                     : "a"(control + start), "c"(window + start), "d"(window + BIAS + header->e_entry)
                     : "memory");
    __builtin_unreachable();
}
