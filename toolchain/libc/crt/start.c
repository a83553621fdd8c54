/* A program's entry point: finds the gate, applies the relocations, and starts musl. */
#include <elf.h>
#include <features.h>
#include <stddef.h>

#define AT_OCCLUM_GATE 48

extern hidden char __occlum_code_start[];
extern hidden const Elf64_Rela __occlum_relocations_start[], __occlum_relocations_end[];
extern hidden size_t __occlum_gate;
hidden void *__dso_handle;

int main(int, char **, char **);
int __libc_start_main(int (*)(int, char **, char **), int, char **, void *, void *, void *);

__asm__(".text\n"
        ".globl _start\n"
        ".type _start,@function\n"
        "_start:\n"
        "  xor %ebp,%ebp\n"
        "  mov %rsp,%rdi\n"
        "  and $-16,%rsp\n"
        "  call __occlum_start\n"
        "  ud2\n"
        ".size _start,.-_start\n");

hidden void __occlum_start(size_t *stack)
{
    size_t *entry = stack + 1 + stack[0] + 1; /* past argc and argv */
    while (*entry++) {
    }
    for (; entry[0] != AT_NULL; entry += 2)
        if (entry[0] == AT_OCCLUM_GATE)
            __occlum_gate = entry[1];
    if (!__occlum_gate)
        __builtin_trap(); /* not started by the loader */

    size_t bias = (size_t)__occlum_code_start; /* linked at address 0 */
    size_t size = (size_t)__occlum_relocations_end - (size_t)__occlum_relocations_start;
    for (size_t i = 0; i < size / sizeof(Elf64_Rela); i++) {
        const Elf64_Rela *relocation = &__occlum_relocations_start[i];
        if (ELF64_R_TYPE(relocation->r_info) == R_X86_64_RELATIVE)
            *(size_t *)(bias + relocation->r_offset) = bias + (size_t)relocation->r_addend;
#ifndef IS_HOST /* whose dynamic linker applies the rest */
        else if (ELF64_R_TYPE(relocation->r_info) != R_X86_64_NONE)
            __builtin_trap();
#endif
    }

    /* The address of main may come from the GOT, so it is read only now. */
    __asm__ volatile("" : : : "memory");
    __libc_start_main(main, (int)stack[0], (char **)(stack + 1), NULL, NULL, NULL);
}
