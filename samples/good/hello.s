# A whole program with no libc: it finds the gate, prints a line and exits.
# The loader puts the gate's address in entry 48 of the auxiliary vector.
#
# Build:   occlum-cc --no-rewrite -nostdlib hello.s -o hello.elf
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
        mov     %rsp, %rbx              # argc, then argv and envp, each ended by a null
        mov     $2, %ecx
1:      add     $8, %rbx
        cmpq    $0, %gs:(%ebx)
        jne     1b
        dec     %ecx
        jnz     1b
        sub     $8, %rbx
2:      add     $16, %rbx               # the auxiliary vector: pairs of a key and a value
        cmpq    $48, %gs:(%ebx)
        jne     2b
        mov     %gs:8(%ebx), %rbx

        mov     $1, %eax                # write(1, buffer, 24)
        mov     $1, %edi
        lea     buffer(%rip), %rsi
        mov     $24, %edx
        cfi_guard rbx, ebx
        call    *%rbx
        cfi_label                       # the gate returns only to a label

        mov     $231, %eax              # exit_group(0)
        mov     $0, %edi
        cfi_guard rbx, ebx
        call    *%rbx
        cfi_label
trap:   ud2

        .data
buffer:
        .ascii  "Hello from the sandbox!\n"
