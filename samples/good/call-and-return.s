# A call and its return. `ret` would trust the stack, so a function pops its return
# address and checks that a label is there.
#
# Build:   occlum-cc --no-rewrite -nostdlib call-and-return.s -o call-and-return.elf
# Verdict: approved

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
        call    square
        cfi_label                       # the return site
        jmp     trap

square: push    %rbx                    # %rsp is known to be near the region: no check needed
        mov     %rdi, %rbx
        imul    %rdi, %rbx
        mov     %rbx, %rax
        pop     %rbx
        pop     %r10
        cfi_guard r10, r10d
        jmp     *%r10
trap:   ud2

        .data
buffer:
        .zero   4096
