# Turns two verified NOPs into `syscall`, where code pages are writable as in SGX1.
#
# Build:   occlum-cc --profile=mpx --no-rewrite -nostdlib patch-own-code.s -o patch-own-code.elf
# Verdict: rejected by rip-relative

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        movw    $0x050f, patch(%rip)
patch:  nop
        nop
trap:   ud2

        .data
buffer:
        .zero   4096
