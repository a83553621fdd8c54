# Rewritten by occlum-cc for the profile gs-policy-2
# int __clone(function, stack, flags, argument, parent_tid, tls, child_tid)
# int __clone_apart(function, stack, flags, argument, parent_tid, tls, child_tid, control)
#
# The new thread's control stack is at the offset `control`, or at that of its stack if this is 0.
# It starts at the gate's return site with nothing on that stack, so this calls the gate itself.
.text
.global __clone, __clone_apart
.hidden __clone, __clone_apart, __occlum_gate
function __clone
	label
	xor %eax,%eax
	jmp 1f
end __clone

function __clone_apart
	label
	mov 8(%r15),%eax
1:	and $-16,%rsi
	sub $16,%rsi
	mov %rdi,%gs:(%esi)
	mov %rcx,%gs:8(%esi)
	mov %edx,%edi
	mov %r8,%rdx
	mov %r9,%r8
	mov (%r15),%r10
	mov %eax,%r9d
	mov $56,%eax
	mov __occlum_gate(%rip),%ecx
	guarded call,cx
	test %eax,%eax
	jz 2f
	ret
	.cfi_undefined %rip
2:	xor %ebp,%ebp
	mov (%r15),%eax
	mov 8(%r15),%rdi
	guarded call,ax
	mov %eax,%edi
	mov $60,%eax
	call __occlum_syscall
end __clone_apart
