# Jumps through memory, where another thread can change the target after any check.
#
# Build:   occlum-cc --no-rewrite -nostdlib jump-through-memory.s -o jump-through-memory.elf
# Verdict: rejected by memory-indirect-transfer

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        jmp     *buffer(%rip)
trap:   ud2

        .data
buffer:
        .zero   4096
