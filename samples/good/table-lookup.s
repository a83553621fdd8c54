# A lookup with no check at all: the table is in the data, and a byte times 8 is less
# than a guard page.
#
# Build:   occlum-cc --no-rewrite -nostdlib table-lookup.s -o table-lookup.elf
# Verdict: approved

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        lea     buffer(%rip), %rax
        movzbl  %dil, %ecx
        mov     (%rax,%rcx,8), %rax
trap:   ud2

        .data
buffer:
        .zero   4096
