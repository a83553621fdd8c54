# Moves the window onto someone else's memory. The store after it looks confined.
#
# Build:   occlum-cc --no-rewrite -nostdlib move-the-window.s -o move-the-window.elf
# Verdict: rejected by forbidden-instruction

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        wrgsbase %rax
        mov     %edi, %gs:(%ecx)
trap:   ud2

        .data
buffer:
        .zero   4096
