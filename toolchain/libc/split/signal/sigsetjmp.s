# Rewritten by occlum-cc for the profile gs-policy-2
# int sigsetjmp(buffer, saves_mask)
#
# As in musl, longjmp comes back in here, to restore the mask. By then the word that this function
# would return by is gone, so it goes on to the label that follows its caller's call.
.text
.global sigsetjmp, __sigsetjmp
.hidden __sigsetjmp_tail
.type __sigsetjmp,@function
__sigsetjmp:
function sigsetjmp
	label
	test %esi,%esi
	jz setjmp
	mov (%rsp),%rdx
	mov %edx,%edx
	mov %rdx,%gs:64(%edi)
	mov %rbx,%gs:80(%edi)
	mov %rdi,%rbx
	.cfi_undefined %rbx
	call setjmp
	label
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
end sigsetjmp
