# Rewritten by occlum-cc for the profile gs-policy-2
# What a shuffled program needs beside libc. A return address there is stale after the next shuffle,
# so whatever keeps one keeps its home instead.
.text
.hidden __occlum_syscall, __sigsetjmp_tail

.macro routine name
	.global \name
	.hidden \name
	function \name
.endm

# Leaves at -256(%r15) the home of its caller's return site. It keeps every register, the flags and
# the 248 bytes below %r15.
routine __occlum_find_return_site
	lea -296(%r15),%r15
	.cfi_def_cfa_offset 296
	mov %rax,(%r15)
	lahf
	seto %al
	mov %rax,8(%r15)
	mov %rcx,16(%r15)
	mov %rdi,24(%r15)
	mov %r11,32(%r15)
	lea 8(%rsp),%edi
	mov $1042,%eax
	call __occlum_syscall
	mov %rax,40(%r15)
	mov 32(%r15),%r11
	mov 24(%r15),%rdi
	mov 16(%r15),%rcx
	mov 8(%r15),%rax
	add $127,%al
	sahf
	mov (%r15),%rax
	lea 296(%r15),%r15
	.cfi_def_cfa_offset 0
	ret
end __occlum_find_return_site

# These take the place of libc's, for a caller that the link did not rewrite, such as a module.
.irp name, setjmp, _setjmp, __setjmp, sigsetjmp, __sigsetjmp
	.weak \name
	.type \name,@function
.endr
_setjmp:
__setjmp:
function setjmp
	label
	call __occlum_find_return_site
	mov -256(%r15),%edx
	{disp32} jmp __occlum_setjmp
end setjmp

__sigsetjmp:
function sigsetjmp
	label
	call __occlum_find_return_site
	mov -256(%r15),%edx
	{disp32} jmp __occlum_sigsetjmp
end sigsetjmp

# As libc/split/setjmp/setjmp.s, given in %edx the home of the label that follows the call.
routine __occlum_setjmp
	mov %rbx,%gs:(%edi)
	mov %rbp,%gs:8(%edi)
	mov %r12,%gs:16(%edi)
	mov %r13,%gs:24(%edi)
	mov %r14,%gs:32(%edi)
	mov %rdx,%gs:56(%edi)
	lea -8(%r15),%edx
	mov %rdx,%gs:48(%edi)
	lea 8(%rsp),%eax
	sub %edx,%eax
	mov %rax,%gs:40(%edi)
	xor %eax,%eax
	ret
end __occlum_setjmp

# As libc/split/signal/sigsetjmp.s, given the same.
routine __occlum_sigsetjmp
	test %esi,%esi
	{disp32} jz __occlum_setjmp
	mov %rdx,%gs:64(%edi)
	mov %rbx,%gs:80(%edi)
	mov %rdi,%rbx
	.cfi_undefined %rbx
	lea 1f(%rip),%edx
	call __occlum_setjmp
1:	label
	mov %rbx,%rdi
	mov %eax,%esi
	call __sigsetjmp_tail
	mov %gs:64(%ebx),%edx
	mov %gs:80(%ebx),%rbx
	lea 8(%rsp),%r11d
	and $-8,%r11d
	add %gs:0x10008,%r11
	mov %r11,%rsp
	.cfi_undefined %rip
	guarded jmp,dx
end __occlum_sigsetjmp
