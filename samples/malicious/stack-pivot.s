# Aims %rsp outside the region and then reaches a label, where pushes need no check.
#
# Build:   occlum-cc --no-rewrite -nostdlib stack-pivot.s -o stack-pivot.elf
# Verdict: rejected by stack-pointer

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        mov     %rax, %rsp
        cfi_label
        push    %rdi
trap:   ud2

        .data
buffer:
        .zero   4096
