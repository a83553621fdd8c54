# A jump with an operand-size prefix. It is 6 bytes long on Intel and 4 on AMD, so no
# one reading of the code holds on both.
#
# Build:   occlum-cc --no-rewrite -nostdlib short-branch.s -o short-branch.elf
# Verdict: rejected by ambiguous-encoding

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        .byte   0x66, 0xe9, 0, 0, 0, 0
trap:   ud2

        .data
buffer:
        .zero   4096
