# The operand is confined, but bts adds an eighth of %rax to its address.
#
# Build:   occlum-cc --no-rewrite -nostdlib bit-offset.s -o bit-offset.elf
# Verdict: rejected by bit-offset

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        bts     %rax, %gs:(%edi)
trap:   ud2

        .data
buffer:
        .zero   4096
