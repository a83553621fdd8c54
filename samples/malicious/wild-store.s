# Writes through a pointer of which nothing is known. good/window-store.s confines it.
#
# Build:   occlum-cc --no-rewrite -nostdlib wild-store.s -o wild-store.elf
# Verdict: rejected by unproven-access

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        mov     %edi, 8(%rcx,%rdx,4)
trap:   ud2

        .data
buffer:
        .zero   4096
