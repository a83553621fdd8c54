# The two guards of the mpx profile. %bnd0 holds the data region, and %bnd1 the 8 bytes
# of this domain's label.
#
# Build:   occlum-cc --profile=mpx --no-rewrite -nostdlib mpx-guards.s -o mpx-guards.elf
# Verdict: approved

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        bndcl   8(%rcx,%rdx,4), %bnd0   # mem_guard
        bndcu   8(%rcx,%rdx,4), %bnd0
        mov     %edi, 8(%rcx,%rdx,4)
        mov     %esi, 12(%rcx,%rdx,4)   # within a guard page of what was checked

        mov     (%rax), %r11            # cfi_guard
        bndcl   %r11, %bnd1
        bndcu   %r11, %bnd1
        jmp     *%rax
trap:   ud2

        .data
buffer:
        .zero   4096
