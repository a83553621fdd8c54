# long __syscall_cp_asm(cancel_flag, number, a, b, c, d, e, f)
#
# A thread that is cancelled between __cp_begin and __cp_end is sent to __cp_cancel. That is right
# only before the call has had any effect. So this jumps to the gate, which then returns straight
# to the caller, outside the range. A function that has been called has no red zone to keep.
.text
.global __cp_begin, __cp_end, __cp_cancel, __syscall_cp_asm
.hidden __cp_begin, __cp_end, __cp_cancel, __syscall_cp_asm, __cancel, __occlum_gate
.type __syscall_cp_asm,@function
__syscall_cp_asm:
__cp_begin:
	cmpl $0,(%rdi)
	jne __cp_cancel
	mov %rsi,%rax
	mov %rdx,%rdi
	mov %rcx,%rsi
	mov %r8,%rdx
	mov %r9,%r10
	mov 8(%rsp),%r8
	mov 16(%rsp),%r9
	mov __occlum_gate(%rip),%rcx
	jmp *%rcx
__cp_end:
__cp_cancel:
	jmp __cancel
