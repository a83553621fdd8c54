# Rewritten by occlum-cc for the profile gs-policy-2
# void longjmp(buffer, value). The rewriter puts a label after each call of setjmp.
#
# All is read before either stack moves, since a signal may then overwrite a buffer on the old one.
.text
.global _longjmp, longjmp
.type _longjmp,@function
_longjmp:
function longjmp
	label
	xor %eax,%eax
	cmp $1,%esi
	adc %esi,%eax
	mov %gs:(%edi),%rbx
	mov %gs:8(%edi),%rbp
	mov %gs:16(%edi),%r12
	mov %gs:24(%edi),%r13
	mov %gs:32(%edi),%r14
	mov %gs:56(%edi),%edx
	mov %gs:48(%edi),%esi
	mov %gs:40(%edi),%r11d
	add %esi,%r11d
	.cfi_undefined %rip
	lea 8(%rsi),%r15d
	add %gs:0x10000,%r15
	and $-8,%r11d
	add %gs:0x10008,%r11
	mov %r11,%rsp
	guarded jmp,dx
end longjmp
