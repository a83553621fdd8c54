# One check before a loop covers every round: the pointer moves by less than a guard page
# between stores, so it faults in the guard before it can leave the region.
#
# Build:   occlum-cc --no-rewrite -nostdlib hoisted-check.s -o hoisted-check.elf
# Verdict: approved

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        mov     %edi, %edi              # confine %rdi: its low 32 bits, plus the window's base
        add     %gs:0x10000, %rdi
fill:   mov     %rax, (%rdi)
        add     $8, %rdi
        dec     %rsi
        jnz     fill
trap:   ud2

        .data
buffer:
        .zero   4096
