# musl's vfork keeps its return address in a register. Here the runtime keeps that word.
.text
.global vfork
.hidden __syscall_ret
.type vfork,@function
vfork:
	mov $58,%eax
	syscall
	mov %rax,%rdi
	jmp __syscall_ret
.size vfork,.-vfork
