# Rejected: one path to the store skips its check.
        .globl  _start
_start: .byte   0x0f, 0x1f, 0x84, 0x1b, 0, 0, 0, 0
        test    %edx, %edx
        jnz     1f
        mov     %edi, %edi
        add     %gs:0x10000, %rdi
1:      movb    $0, (%rdi)
        ud2
