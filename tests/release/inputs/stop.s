        .globl  _start
_start: .byte   0x0f, 0x1f, 0x84, 0x1b, 0, 0, 0, 0
        ud2
