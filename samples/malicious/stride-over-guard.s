# good/hoisted-check.s with a longer stride, which can step over the guard page.
#
# Build:   occlum-cc --no-rewrite -nostdlib stride-over-guard.s -o stride-over-guard.elf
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
fill:   mov     %rax, (%rdi)
        add     $8200, %rdi
        dec     %rsi
        jnz     fill
trap:   ud2

        .data
buffer:
        .zero   4096
