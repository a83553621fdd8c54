# The pointer is confined, but a label follows: an indirect jump can land there with
# any value in %rdi.
#
# Build:   occlum-cc --no-rewrite -nostdlib check-before-label.s -o check-before-label.elf
# Verdict: rejected by unproven-access

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        mov     %edi, %edi
        add     %gs:0x10000, %rdi
        cfi_label
        mov     %rax, (%rdi)
trap:   ud2

        .data
buffer:
        .zero   4096
