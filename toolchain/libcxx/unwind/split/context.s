# Rewritten by occlum-cc for the profile gs-policy-2
# As ../context.s, for two stacks. A context holds offsets, and bit 62 marks the control pointer.
.text
.global __unw_getcontext, __libunwind_Registers_x86_64_jumpto, __occlum_return_address
.hidden __unw_getcontext, __libunwind_Registers_x86_64_jumpto, __occlum_return_address
# A link with --shuffle, and that of libc++.so, assembles this again, to find the home of each return site.

function __unw_getcontext
	label
	mov %rbx,%gs:8(%edi)
	mov %rbp,%gs:48(%edi)
	lea 8(%rsp),%eax
	bts $62,%rax
	mov %rax,%gs:56(%edi)
	mov %r12,%gs:96(%edi)
	mov %r13,%gs:104(%edi)
	mov %r14,%gs:112(%edi)
	mov %r15d,%eax
	mov %rax,%gs:120(%edi)
.ifdef SHUFFLED
	mov %edi,%edx
	mov %esp,%edi
	call __occlum_return_address
	mov %edx,%edi
.else
	mov (%rsp),%rax
	mov %eax,%eax
.endif
	mov %rax,%gs:128(%edi)
	xor %eax,%eax
	ret
end __unw_getcontext

# All is read before either stack moves, since a signal may then overwrite the context.
function __libunwind_Registers_x86_64_jumpto
	label
	mov %gs:(%edi),%rax
	mov %gs:8(%edi),%rbx
	mov %gs:24(%edi),%rdx
	mov %gs:48(%edi),%rbp
	mov %gs:96(%edi),%r12
	mov %gs:104(%edi),%r13
	mov %gs:112(%edi),%r14
	mov %gs:128(%edi),%ecx
	mov %gs:56(%edi),%r11d
	.cfi_undefined %rip
	mov %gs:120(%edi),%r15d
	add %gs:0x10000,%r15
	and $-8,%r11d
	add %gs:0x10008,%r11
	mov %r11,%rsp
	guarded jmp,cx
end __libunwind_Registers_x86_64_jumpto

# The offset of the return site that is kept at a control pointer.
function __occlum_return_address
	label
.ifdef SHUFFLED
	and $-8,%edi
	mov $1042,%eax
	jmp __occlum_syscall
.else
	mov %edi,%eax
	and $-8,%eax
	add %gs:0x10008,%rax
	mov (%rax),%rax
	mov %eax,%eax
	ret
.endif
end __occlum_return_address
