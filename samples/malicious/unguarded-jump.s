# Checks one register and jumps through another.
#
# Build:   occlum-cc --no-rewrite -nostdlib unguarded-jump.s -o unguarded-jump.elf
# Verdict: rejected by unguarded-transfer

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
        cfi_guard rax, eax
        jmp     *%rbx
trap:   ud2

        .data
buffer:
        .zero   4096
