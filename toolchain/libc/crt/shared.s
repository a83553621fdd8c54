# Two sequences that the rest of libc jumps to, since each is longer than the jump.
# With their guards, both change only %rcx, %r11 and the flags.
.text
.global __occlum_syscall, __occlum_return
.hidden __occlum_syscall, __occlum_return, __occlum_gate

# The gate returns straight to the caller, which has stepped over its red zone.
.type __occlum_syscall,@function
__occlum_syscall:
	mov __occlum_gate(%rip),%rcx
	jmp *%rcx
.size __occlum_syscall,.-__occlum_syscall

.type __occlum_return,@function
__occlum_return:
	pop %rcx
	jmp *%rcx
.size __occlum_return,.-__occlum_return
