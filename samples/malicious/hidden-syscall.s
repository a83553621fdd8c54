# Hides `syscall` (0f 05) in an immediate, and branches to it.
#
# Build:   occlum-cc --no-rewrite -nostdlib hidden-syscall.s -o hidden-syscall.elf
# Verdict: rejected by overlap

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        jz      decoy + 1
decoy:  mov     $0x9090050f, %eax
trap:   ud2

        .data
buffer:
        .zero   4096
