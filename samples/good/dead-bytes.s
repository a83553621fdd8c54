# Bytes that no label can reach are ignored, whatever they would mean as instructions.
#
# Build:   occlum-cc --no-rewrite -nostdlib dead-bytes.s -o dead-bytes.elf
# Verdict: approved

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        jmp     trap
        syscall
        ret
trap:   ud2

        .data
buffer:
        .zero   4096
