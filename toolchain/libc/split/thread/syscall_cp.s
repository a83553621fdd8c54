# Rewritten by occlum-cc for the profile gs-policy-2
# long __syscall_cp_asm(cancel_flag, number, a, b, c, d, e, f)
#
# A thread that is cancelled between __cp_begin and __cp_end is sent to __cp_cancel. That is right
# only before the call has had any effect. So this jumps to the gate, which then returns straight
# to the caller, outside the range.
.text
.global __cp_begin, __cp_end, __cp_cancel, __syscall_cp_asm
.hidden __cp_begin, __cp_end, __cp_cancel, __syscall_cp_asm, __cancel, __occlum_gate
function __syscall_cp_asm
__cp_begin:
	label
	cmpl $0,%gs:(%edi)
	jne __cp_cancel
	mov %rsi,%rax
	mov %rdx,%rdi
	mov %rcx,%rsi
	mov %r8,%rdx
	mov %r9,%r10
	mov (%r15),%r8
	mov 8(%r15),%r9
	mov __occlum_gate(%rip),%ecx
	guarded jmp,cx
__cp_end:
__cp_cancel:
	label
	jmp __cancel
end __syscall_cp_asm
