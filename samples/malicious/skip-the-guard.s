# Has a correct guard, and a branch that goes straight to the jump at its end.
#
# Build:   occlum-cc --no-rewrite -nostdlib skip-the-guard.s -o skip-the-guard.elf
# Verdict: rejected by overlap

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

.macro cfi_guard r, r32                 # the next instruction must be jmp *r or call *r
        mov     $0xe47be0f1, %r11d      # minus the first four bytes of a label
        add     %gs:(%\r32), %r11d
        jne     trap
        mov     %\r32, %\r32
        add     %gs:0x10000, %\r
.endm

        .text
        .globl  _start
_start: cfi_label
        jz      1f
        cfi_guard rax, eax
1:      jmp     *%rax
trap:   ud2

        .data
buffer:
        .zero   4096
