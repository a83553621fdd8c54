# The two routines by which libunwind leaves C. They keep only what a call or a landing pad needs.
# A context holds %rax, %rbx, %rcx, %rdx, %rdi, %rsi, %rbp, %rsp, %r8 to %r15, and %rip.
.text
.global __unw_getcontext, __libunwind_Registers_x86_64_jumpto
.hidden __unw_getcontext, __libunwind_Registers_x86_64_jumpto

.type __unw_getcontext,@function
__unw_getcontext:
	mov %rbx,8(%rdi)
	mov %rbp,48(%rdi)
	lea 8(%rsp),%rax
	mov %rax,56(%rdi)
	mov %r12,96(%rdi)
	mov %r13,104(%rdi)
	mov %r14,112(%rdi)
	mov %r15,120(%rdi)
	mov (%rsp),%rax
	mov %rax,128(%rdi)
	xor %eax,%eax
	ret
.size __unw_getcontext,.-__unw_getcontext

# All is read before the stack moves, since a signal may then overwrite the context.
.type __libunwind_Registers_x86_64_jumpto,@function
__libunwind_Registers_x86_64_jumpto:
	mov (%rdi),%rax
	mov 8(%rdi),%rbx
	mov 24(%rdi),%rdx
	mov 48(%rdi),%rbp
	mov 96(%rdi),%r12
	mov 104(%rdi),%r13
	mov 112(%rdi),%r14
	mov 120(%rdi),%r15
	mov 128(%rdi),%rcx
	mov 56(%rdi),%rsi
	mov %rsi,%rsp
	jmp *%rcx
.size __libunwind_Registers_x86_64_jumpto,.-__libunwind_Registers_x86_64_jumpto
