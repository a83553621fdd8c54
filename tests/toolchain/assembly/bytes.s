# Instructions that are written as data, and data among the instructions.
.text
.globl all_bytes, prefixes, wide, computed, tables, jump_table, pointers, started, shared_table

.type all_bytes,@function
all_bytes:
	.byte 0xf3,0x0f,0x1e,0xfa	# endbr64
	.byte 0x48,0x8b,0x07		# mov (%rdi),%rax
	.byte 0x48,0x03			# add 8(%rdi),%rax, over two lines
	.byte 0x47,8
	.byte 0x48,0x83,0xc4,0xf0	# add $-16,%rsp
	.byte 0x48,0x83,0xc4,0x10
	.byte 0xf3,0xc3			# rep ret
	.byte 0x0f			# never reached
.size all_bytes,.-all_bytes
.asciz "a notice"

prefixes:
	mov $5,%eax
	.byte 0xf0
	xadd %rax,(%rdi)
	.byte 0x67,0x67
	add %rax,%rax
	.byte 0x66
	add .Lseven(%rip),%rax
	.byte 0x48			# makes the next one 64 bits wide
	not %eax
	.byte 0x3e
	jnc 1f
	inc %rax
1:	lock
	.byte 0x48,0xff,0x07		# incq (%rdi)
	add (%rdi),%rax
	ret
.Lseven: .quad 7

wide:
	mov %rdi,%rsi
	lea -16(%rsp),%rdi
	mov $16,%ecx
	.long 0x9066a4f3		# rep movsb, and a nop
	.fill 3,1,0x90
	mov -8(%rsp),%rax
	ret

computed:
	.set from,7
	.byte 0x48,0x89,0xc0|from<<3	# mov %rdi,%rax
	.set from,6
	.byte 0x48,0x01,0xc0|from<<3	# add %rsi,%rax
	ret
	.p2align 4,0xcc

tables:
	lea .Lfirst(%rip),%rcx
	mov %ecx,%eax
	and $63,%eax			# it is still aligned
	lea .Lend(%rip),%rdx
2:	add (%rcx),%eax			# and its parts are still together
	rol %eax
	add $4,%rcx
	cmp %rdx,%rcx
	jb 2b
	add $length,%rax
	ret
.align 64
.Lfirst: .long 1,2,3
	.byte 0x0f,0x1f,0x84,0x1b	# a label's magic
.align 32,0x11
.Lsecond: .ascii "abcd"
	length = . - .Lfirst
.Lend:
.align 16

jump_table:
	lea .Lcases(%rip),%rdx
	movslq (%rdx,%rdi,4),%rax
	add %rdx,%rax
	jmp *%rax
.Lcases: .long .Lzero-.Lcases, .Lone-.Lcases, .Ltwo-.Lcases
.Lzero:
.Lone:	lea 10(%rdi),%eax
	ret
.Ltwo:	.byte 0xb8,20,0,0,0
	ret

pointers:
	test %rdi,%rdi
	js 3f
	jmp *.Lpointer(%rip)
3:	call abort@PLT
.Lpointer: .quad jump_table

shared_table: .short 0x1234, 0x5678

started: mov state(%rip),%rax
	ret
start:	addq $90,state(%rip)
	ret
.section .init
	call start
.section .changing,"awx"
state:	.quad 9
.section .note.GNU-stack,""
