# Passes off bsf as a 32-bit write. When its source is zero it writes nothing, and the
# top half of %rdi survives.
#
# Build:   occlum-cc --no-rewrite -nostdlib false-truncation.s -o false-truncation.elf
# Verdict: rejected by unproven-access

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        bsf     %ecx, %edi
        add     %gs:0x10000, %rdi
        mov     %rax, (%rdi)
trap:   ud2

        .data
buffer:
        .zero   4096
