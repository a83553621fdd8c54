# int __clone(function, stack, flags, argument, parent_tid, tls, child_tid)
#
# The new thread starts at the gate's return label, where the caller steps back over its red zone.
# So the stack that it is given is 128 bytes lower than the one it is to have.
.text
.global __clone
.hidden __clone
.type __clone,@function
__clone:
	push %rbx
	mov %rcx,%rbx
	mov 16(%rsp),%r10
	mov %rdi,%rcx
	mov %edx,%edi
	mov %r8,%rdx
	mov %r9,%r8
	mov %rcx,%r9
	and $-16,%rsi
	sub $128,%rsi
	mov $56,%eax
	syscall
	test %eax,%eax
	jz 1f
	pop %rbx
	ret
1:	xor %ebp,%ebp
	mov %rbx,%rdi
	call *%r9
	mov %eax,%edi
	mov $60,%eax
	syscall
	ud2
