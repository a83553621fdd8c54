/*
 * Into a domain and out of it. %r11 holds the struct cpu throughout.
 *
 * A kick that lands after the last look at `attention`, and before the jump into the domain,
 * must not be lost. Between a *_begin and its *_end the whole of the domain's state is still in
 * the struct cpu or the vector registers, so the signal handler moves %rip to leave_domain.
 */
#include "platform/linux/offsets.h"

#define REG(n) (8 * (n))(%r11)
#define SAVED_R11 REG(3)
#define SAVED_RCX REG(14)
#define SAVED_RSP REG(15)
#define SAVED_RIP REG(16)
#define SAVED_RFLAGS REG(17)

.macro global name
    .globl \name
    .hidden \name
\name:
.endm

/* Applies `op slot, register` to all general registers but %rcx, %r11 and %rsp. */
.macro each_register op
    \op 0, %r8;   \op 1, %r9;   \op 2, %r10;  \op 4, %r12;  \op 5, %r13
    \op 6, %r14;  \op 7, %r15;  \op 8, %rdi;  \op 9, %rsi;  \op 10, %rbp
    \op 11, %rbx; \op 12, %rdx; \op 13, %rax
.endm
.macro save slot, register
    mov \register, REG(\slot)
.endm
.macro load slot, register
    mov REG(\slot), \register
.endm

#define EACH_VECTOR .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define VECTOR(n) (CPU_VECTORS + 32 * n)(%r11)

.macro xsave_mask components
    mov xsave_components(%rip), %eax
    xor %edx, %edx
    and $\components, %eax
.endm

/* bndcl and bndcu of %rcx, as bytes because newer assemblers have dropped MPX. */
.macro check_rcx bound
    .byte 0xf3, 0x0f, 0x1a, 0xc1 + 8 * \bound
    .byte 0xf2, 0x0f, 0x1a, 0xc1 + 8 * \bound
.endm

    .text

/* void platform_run(struct cpu *) */
global platform_run
    .irp r, %rbp, %rbx, %r12, %r13, %r14, %r15, %rdi
    push \r
    .endr
    mov %rdi, %r11
    mov %rsp, CPU_HOST_RSP(%r11)
    mov CPU_CONFINEMENT(%r11), %rcx
    mov CONFINEMENT_GS_BASE(%rcx), %rax
    wrgsbase %rax
    xsave_mask STATE_MPX
    jz 1f
    xrstor64 CONFINEMENT_BOUNDS(%rcx)
1:  xsave_mask STATE_VECTORS
    xrstor64 CPU_XSAVE(%r11)
global enter_begin
    cmpl $0, CPU_ATTENTION(%r11)
    jne leave_domain
    /* iretq sets %rip, %rsp and the flags at once, and touches no memory of the domain. */
    mov %ss, %eax
    push %rax
    push SAVED_RSP
    push SAVED_RFLAGS
    mov %cs, %eax
    push %rax
    push SAVED_RIP
    mov CPU_GUEST_FS(%r11), %rax
    wrfsbase %rax
    movb $1, CPU_IN_DOMAIN(%r11)
    each_register load
    mov SAVED_RCX, %rcx
    mov SAVED_R11, %r11
    iretq
global enter_end

/* Returns from platform_run. The general registers are saved; the vector state is still live. */
global leave_domain
    movb $0, CPU_IN_DOMAIN(%r11)
    mov CPU_HOST_RSP(%r11), %rsp
    mov CPU_HOST_FS(%r11), %rax
    wrfsbase %rax
    xsave_mask STATE_VECTORS
    xsave64 CPU_XSAVE(%r11)
    fninit
    ldmxcsr default_mxcsr(%rip)
    testb $STATE_AVX, xsave_components(%rip)
    jz 1f
    vzeroupper
1:  .irp r, %rdi, %r15, %r14, %r13, %r12, %rbx, %rbp
    pop \r
    .endr
    ret

/*
 * Every gate page jumps here. Only %rcx, %r11 and the flags are free, and nothing is trusted but
 * the FS base, which the domain cannot set. The thread's own slot is always in the table.
 */
    .p2align 6
global platform_gate_entry
    rdfsbase %rcx
    movabs $FS_HASH, %r11
    imul %rcx, %r11
    shr $(64 - FS_HASH_BITS), %r11
    shl $4, %r11
    add fs_table_address(%rip), %r11
1:  add $16, %r11
    cmp -16(%r11), %rcx
    jne 1b
    mov -8(%r11), %r11

    movb $0, CPU_IN_DOMAIN(%r11)
    each_register save
    mov %rsp, SAVED_RSP
    mov CPU_HOST_RSP(%r11), %rsp
    mov CPU_HOST_FS(%r11), %rax
    wrfsbase %rax
    cld

    /* The x87 state stays as the domain left it: no host code behind the gate uses it. */
    stmxcsr CPU_MXCSR(%r11)
    mov CPU_MXCSR(%r11), %eax
    and $~0x3f, %eax /* the sticky flags do the host no harm */
    cmp $DEFAULT_MXCSR, %eax
    je 1f
    ldmxcsr default_mxcsr(%rip)
1:  testb $STATE_AVX, xsave_components(%rip)
    jz .Lsave_xmm
    EACH_VECTOR
    vmovaps %ymm\n, VECTOR(\n)
    vorps %ymm\n, %ymm0, %ymm0
    .endr
    /* Loading zero upper halves as if they were in use would slow SSE code on some CPUs. */
    vextractf128 $1, %ymm0, %xmm0
    vptest %xmm0, %xmm0
    setnz CPU_UPPER_HALVES(%r11)
    vzeroupper
.Lsaved:
    mov %r11, %rbx
    mov %r11, %rdi
    call *CPU_ON_GATE(%r11)
    mov %rbx, %r11

    ldmxcsr CPU_MXCSR(%r11)
    testb $STATE_AVX512, xsave_components(%rip)
    jnz .Lclear_avx512
.Lcleared:
    cmpb $0, CPU_UPPER_HALVES(%r11)
    jne .Lload_ymm
    testb $STATE_AVX, xsave_components(%rip)
    jz 1f
    vzeroupper
1:  EACH_VECTOR
    movaps VECTOR(\n), %xmm\n
    .endr
.Lloaded:
    /* The GS base is still the domain's: host code neither uses nor sets it. */
    mov CPU_CONFINEMENT(%r11), %rcx
    cmpb $0, CONFINEMENT_MPX(%rcx)
    je gate_return_begin
    xsave_mask STATE_MPX
    xrstor64 CONFINEMENT_BOUNDS(%rcx)
global gate_return_begin
    cmpl $0, CPU_ATTENTION(%r11)
    jne leave_domain
    mov CPU_GUEST_FS(%r11), %rax
    wrfsbase %rax
    movb $1, CPU_IN_DOMAIN(%r11)
    each_register load
    mov SAVED_RSP, %rsp
    mov CPU_CONFINEMENT(%r11), %rcx
    cmpq $0, CONFINEMENT_CONTROL(%rcx)
    jne 1f
    mov SAVED_RIP, %rcx
    xor %r11d, %r11d
    jmp *%rcx
    /*
     * A `ret` answers the domain's `call`, or the CPU would mispredict each return that follows. It
     * is as safe as the domain's own: whatever the word is by now, it is zero or a return site.
     */
1:  sub $8, %rsp
    xor %ecx, %ecx
    xor %r11d, %r11d
    ret
global gate_return_end

.Lsave_xmm:
    EACH_VECTOR
    movaps %xmm\n, VECTOR(\n)
    .endr
    jmp .Lsaved
.Lload_ymm:
    EACH_VECTOR
    vmovaps VECTOR(\n), %ymm\n
    .endr
    jmp .Lloaded
.Lclear_avx512: /* the policy lets no domain use these, but libc leaves the host's data there */
    .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    vpxord %zmm\n, %zmm\n, %zmm\n
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    kxorw %k\n, %k\n, %k\n
    .endr
    jmp .Lcleared

/* The same as host_block with e and f zero. With no argument on the stack, it can be jumped to. */
global host_block4
    mov %rdi, %r11
    mov %rsi, %rax
    mov %rdx, %rdi
    mov %rcx, %rsi
    mov %r8, %rdx
    mov %r9, %r10
    xor %r8d, %r8d
    xor %r9d, %r9d
    jmp block_begin

/* long host_block(cpu, number, a, b, c, d, e, f). A kick before block_end gives -EINTR. */
global host_block
    mov %rdi, %r11
    mov %rsi, %rax
    mov %rdx, %rdi
    mov %rcx, %rsi
    mov %r8, %rdx
    mov %r9, %r10
    mov 8(%rsp), %r8
    mov 16(%rsp), %r9
global block_begin
    cmpl $0, CPU_ATTENTION(%r11)
    jne block_interrupted
    syscall
global block_end
    ret
global block_interrupted
    mov $-4, %rax /* -EINTR */
    ret

/* void platform_serialize(void). Not by cpuid, which leaves a virtual machine. */
global platform_serialize
    pop %rdx
    mov %rsp, %rcx
    mov %ss, %eax
    push %rax
    push %rcx
    pushfq
    mov %cs, %eax
    push %rax
    push %rdx
    iretq

/* void load_bounds(bounds) */
global load_bounds
    xsave_mask STATE_MPX
    xrstor64 (%rdi)
    ret

/* Functions that leave %rsp alone, and return false if they fault. */
global recoverable_begin

/* bool platform_copy(to, from, size) */
global platform_copy
    cmp $8, %rdx
    jne 1f
    mov (%rsi), %rax
    mov %rax, (%rdi)
    jmp .Lsucceeded
1:  mov %rdx, %rcx
    rep movsb
    jmp .Lsucceeded

/* bool try_fsgsbase(void) */
global try_fsgsbase
    rdfsbase %rax
    wrfsbase %rax
    jmp .Lsucceeded

/* bool try_long_bound_check(address): false if the CPU takes the check to be longer than it is. */
global try_long_bound_check
    xor %eax, %eax
    .byte 0xf3, 0x0f, 0x1a, 0x47, 8 /* bndcl 8(%rdi), %bnd0 */
    stc
    setc %al
    ret

/* bool try_bound_check(bounds, which, address): both checks against bnd0 or bnd1. */
global try_bound_check
    mov %rdx, %rcx
    xsave_mask STATE_MPX
    xrstor64 (%rdi)
    lea 1f(%rip), %rax
    jmp *%rax /* without BNDPRESERVE this resets the bounds */
1:  test %esi, %esi
    jnz 2f
    check_rcx 0
    jmp .Lsucceeded
2:  check_rcx 1
.Lsucceeded:
    mov $1, %eax
    ret
global recoverable_end
global recoverable_failed
    xor %eax, %eax
    ret

    .section .rodata
    .p2align 2
default_mxcsr:
    .long DEFAULT_MXCSR

    .section .note.GNU-stack, "", @progbits
