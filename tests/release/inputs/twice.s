        .text
        .globl  twice
        .type   twice, @function
twice:  lea     (%rdi,%rdi), %eax
        ret
        .section .note.GNU-stack, "", @progbits
