# Rewritten by occlum-cc for the profile gs-policy-2
# int setjmp(buffer). It saves what musl's does, as offsets, but for two words.
#
# Word 6 is the stack pointer as a function natively finds it. Word 5, natively %r15, is the distance
# from there to the caller's control pointer. So a program that edits word 6 moves both stacks.
.text
.global __setjmp, _setjmp, setjmp
.type __setjmp,@function
.type _setjmp,@function
__setjmp:
_setjmp:
function setjmp
	label
	mov %rbx,%gs:(%edi)
	mov %rbp,%gs:8(%edi)
	mov %r12,%gs:16(%edi)
	mov %r13,%gs:24(%edi)
	mov %r14,%gs:32(%edi)
	lea -8(%r15),%edx
	mov %rdx,%gs:48(%edi)
	lea 8(%rsp),%eax
	sub %edx,%eax
	mov %rax,%gs:40(%edi)
	mov (%rsp),%rdx
	mov %edx,%edx
	mov %rdx,%gs:56(%edi)
	xor %eax,%eax
	ret
end setjmp
