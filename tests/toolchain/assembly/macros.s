# The assembler's macros, names for numbers and registers, and Intel's syntax.
.include "macros.inc"
.ifdef NEVER
.include "missing.inc"
.error "not this"
.endif
.text

.macro fold count, step=1, more:vararg
	.if \count == 0
	.exitm
	.endif
	imul $31,%rax; add $\step,%rax
	.ifnb \more
	\more
	.endif
	test $1,%al
	jz .Leven\@
	xor (%rdi),%rax
.Leven\@: fold "(\count-1)", \step
.endm

routine recursive
	mov $GIVEN,%eax
	fold 3
	fold 2, 7, add 8(%rdi),%rax
	ret

	.set pointer,%rdi
	FRAME = 3*8
routine repeated
	.irp register,bx,bp,12
	.ifc \register,12
	push %r12
	.else
	push %r\register
	.endif
	.endr
	sub $FRAME,%rsp
	xor %eax,%eax
	i = 0
	.rept FRAME/8-1
	mov i*8(pointer),%rbx
	mov %rbx,i*8(%rsp)
	jmp 1f
	ud2
1:	i = i+1
	.endr
	.irpc digit,10
	shl $16,%rax; add \digit*8(%rsp),%rax
	.endr
	add $FRAME,%rsp
	pop %r12; pop %rbp; pop %rbx
	ret

routine counted			# natively, each of its branches only just reaches
	mov $3,%ecx
	xor %eax,%eax
	jrcxz 2f
1:	.rept 41
	add (%rdi),%rax
	.endr
	loop 1b
2:	ret

.altmacro
.macro skip text
	LOCAL over
	jmp over
	text
over:
.endm
routine alternative
	mov $6,%eax
	skip <inc %eax>
	skip <ud2>
	ret
.noaltmacro

.intel_syntax noprefix
STEP = 8
routine intel
	push rbx
	mov rbx, qword ptr [rdi+STEP]
	lea rsi, [rip+.Lwords]
	xor eax, eax
	mov ecx, 2
1:	add eax, dword ptr [rsi+rcx*4-4]
	loop 1b
	cmp dword ptr [rip+.Lwords+4], 6
	jne 2f
	add rax, rbx
2:	mov rdi, rax
	neg rdi
	call labs@PLT
	add rax, offset size_of_words
	pop rbx
	ret
.Lwords: .long 5, 6
size_of_words = . - .Lwords
.att_syntax
.section .note.GNU-stack,""
