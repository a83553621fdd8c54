# Returns to an address of its own choosing. good/call-and-return.s checks it.
#
# Build:   occlum-cc --no-rewrite -nostdlib forged-return.s -o forged-return.elf
# Verdict: rejected by return-instruction

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        push    %rax
        ret
trap:   ud2

        .data
buffer:
        .zero   4096
