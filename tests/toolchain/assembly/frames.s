# Routines that need %r15 or the real stack, in the ways of cryptographic libraries.
.text
.globl aligned, exchanged, with_helper, calls_out, calls_private, tail, falls, saved_flags, spins

aligned:			# a frame of any size, whose old %rsp is kept in it
	.cfi_startproc
	mov %rsp,%rax
	push %r15
	lea (,%rdi,8),%r15
	sub %r15,%rsp
	lea -64(%rsp),%r10
	and $-1024,%r10
1:	lea -512(%rsp),%rsp
	cmp %r10,%rsp
	ja 1b
	xor %ecx,%ecx
	lea (%rcx,%r10),%rsp
	mov %rax,8(%rsp,%rdi,8)
	mov %esp,%eax
	and $1023,%eax
	add %r15,%rax
	mov 8(%rsp,%rdi,8),%rsi
	mov -8(%rsi),%r15
	lea (%rsi),%rsp
	ret
	.cfi_endproc

exchanged:
	mov $9,%eax
	cmp $2,%rdi
	je 4f			# one return, with and without a frame before it
	push %r15
	lea -256(%rsp),%r15
	and $-64,%r15
	cmp $1,%rdi
	xchg %rsp,%r15		# with the flags in use
	mov %r15,16(%rsp)
	setc %al
	movzbl %al,%eax
	mov 16(%rsp),%rsp
	pop %r15
4:	ret

with_helper:
	push %rbp
	mov %rsp,%rbp
	push %r15
	and $-32,%rsp
	mov %rdi,%r15
	call .Lstep
	call .Lstep
	sbb %rax,%rax
	add %r15,%rax
	mov -8(%rbp),%r15
	leave
	ret
.Lstep:	lea 1(%r15,%r15,2),%r15
	cmp $10,%r15
	ret

calls_out:			# calls_out(n, f) is f(1, ..., 6, n) + 0x100 * n
	push %rbp
	push %r15
	mov %rsp,%rbp
	mov %rdi,%r15
	mov %rsi,%rax
	and $-64,%rsp
	push %rdi
	push %rdi
	.irp register,edi,esi,edx,ecx,r8d,r9d
	mov $1,%\register
	.endr
	call *%rax
	mov %rax,%rdi
	call labs@PLT
	shl $8,%r15
	add %r15,%rax
	mov %rbp,%rsp
	pop %r15
	pop %rbp
	ret

calls_private:			# the routine of frames.c changes %r15 without saving it
	mov %rsp,%rax
	push %r15
	sub $64,%rsp
	and $-64,%rsp
	mov %rax,40(%rsp)
	mov %rdi,%r10
	mov $3,%r15d
	call private
	mov %r15,%rax
	mov 40(%rsp),%rsi
	mov -8(%rsi),%r15
	mov %rsi,%rsp
	ret

tail:	test %rdi,%rdi
	js labs@PLT
	push %r15
	lea -9(%rdi),%r15
	mov %r15,%rdi
	pop %r15
	jz into
	jmp *%rsi

falls:	push %r15
	lea 5(%rdi),%r15
	mov %r15,%rdi
	pop %r15
.globl into
into:	push %r15
	lea 7(%rdi),%r15
	mov %r15,%rax
	pop %r15
	ret

saved_flags:			# sets the flags from the argument, and reads them back
	pushfq
	andq $~0xcd5,(%rsp)
	or %rdi,(%rsp)
	popfq
	pushfq
	cld
	pop %rax
	and $0xcd5,%eax
	ret

spins:				# until a handler has counted down the word
	push %r15
	push %rbp
	mov %rsp,%rbp
	xor %r15d,%r15d
2:	and $-256,%rsp
	movq $0x55,-128(%rsp)
	call 3f
	or %rax,%r15
	mov %rbp,%rsp
	cmpl $0,(%rdi)
	jg 2b
	mov %r15,%rax
	pop %rbp
	pop %r15
	ret
3:	mov -120(%rsp),%rax
	ret
.section .note.GNU-stack,""
