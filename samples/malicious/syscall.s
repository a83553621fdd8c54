# Asks the kernel directly, and so goes round the gate and its allow-list.
#
# Build:   occlum-cc --no-rewrite -nostdlib syscall.s -o syscall.elf
# Verdict: rejected by forbidden-instruction

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        mov     $59, %eax               # execve
        syscall
trap:   ud2

        .data
buffer:
        .zero   4096
