# Rewritten by occlum-cc for the profile gs-policy-2
# The runtime starts each handler here, with its offset in %rax and the ucontext at %r15.
.text
.global __restore_rt
.hidden __restore_rt, __occlum_syscall

# For a debugger: the interrupted code's register is in gregs[slot], whole or as an offset.
.macro saved register, slot
	.cfi_offset \register,40+8*\slot
.endm
.macro saved_offset number, slot
	.cfi_escape 0x16,\number,13, 0x7f,(40+8*\slot)&0x7f|0x80,(40+8*\slot)>>7,0x06
	.cfi_escape 0x7f,0,0x08,32,0x25,0x08,32,0x24,0x22
.endm

function __restore_rt
	.cfi_signal_frame
	saved %r12,4; saved %r13,5; saved %r14,6; saved %rdi,8; saved %rsi,9; saved %rbp,10
	saved %rbx,11; saved %rdx,12; saved %rax,13; saved %rcx,14
	saved %r8,0; saved %r9,1; saved %r10,2; saved %r11,3
	saved_offset 15,15
	saved_offset 16,16
	.cfi_escape 0x16,7,2,0x77,0
	label
	guarded call,ax
	mov $15,%eax
	call __occlum_syscall
end __restore_rt
