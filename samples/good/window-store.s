# A store through any pointer. With %gs and a 32-bit address, the CPU itself keeps it
# inside the 4 GiB window.
#
# Build:   occlum-cc --no-rewrite -nostdlib window-store.s -o window-store.elf
# Verdict: approved

.macro cfi_label                        # a place where an indirect transfer may land
        .byte 0x0f, 0x1f, 0x84, 0x1b
        .long 0
.endm

        .text
        .globl  _start
_start: cfi_label
        mov     %edi, %gs:8(%ecx,%edx,4)
trap:   ud2

        .data
buffer:
        .zero   4096
