/* Runs a program of any profile and policy with no sandbox, so that valgrind can count its instructions.
   All of it lies below 4 GiB, where a gs window with base 0 is; the mpx checks run as NOPs.
   The control area has base 0 too. */
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BASE_PAGE = 0x10000, STACK = 0x30000000, STACK_SIZE = 8 << 20, BIAS = 0x40000000 };
enum { CONTROL = 0x31000000, POLICY_IN_NOTE = 20 };

static char *map(uintptr_t address, size_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    char *memory = mmap((void *)address, size, PROT_READ | PROT_WRITE | PROT_EXEC, flags, -1, 0);
    if (memory == MAP_FAILED)
        exit(125);
    return memory;
}

int main(int argc, char **argv)
{
    int file = argc > 1 ? open(argv[1], O_RDONLY) : -1;
    char *low = map(STACK, STACK_SIZE);
    if (file < 0 || read(file, low, 4096) != 4096)
        return 125;
    const Elf64_Ehdr *header = (const void *)low;
    const Elf64_Phdr *segments = (const void *)(low + header->e_phoff);
    for (const Elf64_Phdr *each = segments; each < segments + header->e_phnum; each++)
        if (each->p_type == PT_LOAD && pread(file, map(BIAS + each->p_vaddr, each->p_memsz),
                                             each->p_filesz, (off_t)each->p_offset) < 0)
            return 125;

    int policy = 1;
    for (const Elf64_Phdr *each = segments; each < segments + header->e_phnum; each++)
        if (each->p_type == PT_NOTE)
            policy = *(const int *)(BIAS + each->p_vaddr + POLICY_IN_NOTE);

    char *gate = map(BASE_PAGE, 8192) + 4096;
    memcpy(gate, "\x0f\x1f\x84\x1b" "OCLM\x0f\x05\xc3", 11); /* label; syscall; ret */
    uintptr_t *stack = (void *)(low + STACK_SIZE - 4096), *next = stack;
    char *text = low + 4096;
    *next++ = (uintptr_t)argc - 1;
    for (int i = 1; i < argc; i++) {
        *next++ = (uintptr_t)text;
        text = stpcpy(text, argv[i]) + 1;
    }
    const uintptr_t rest[] = {0, 0, AT_PHDR, (uintptr_t)segments, AT_PHENT, sizeof *segments,
                              AT_PHNUM, header->e_phnum, AT_PAGESZ, 4096, 48, (uintptr_t)gate, 0, 0};
    memcpy(next, rest, sizeof rest);
    void *first = policy == 2 ? (void *)(map(CONTROL, STACK_SIZE) + STACK_SIZE - 4096) : stack;
    __asm__ volatile("mov %0,%%rsp; mov %1,%%r15; jmp *%2"
                     :
                     : "a"(first), "c"(stack), "d"(BIAS + header->e_entry)
                     : "memory");
    __builtin_unreachable();
}
