# Rewritten by occlum-cc for the profile gs-policy-2
# The rest of libc calls this for a system call, since the guard is longer than the call.
# The gate returns straight to the caller. Only %rax, %rcx, %r11 and the flags change.
.text
.global __occlum_syscall
.hidden __occlum_syscall, __occlum_gate
function __occlum_syscall
	mov __occlum_gate(%rip),%ecx
	guarded jmp,cx
end __occlum_syscall
