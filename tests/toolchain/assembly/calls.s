# Registers and flags that are in use across calls and computed jumps within a file.
.text
.globl keeps, flag_result, many_sites, nested, both_ways, recursion, twice, computed

keeps:	mov $0x10,%r10d
	mov $0x200,%r11d
	cmp $1,%rdi
	call crowded
	adc %r10,%rax
	add %r11,%rax
	ret
crowded:			# its guards must find registers other than the caller's
	push (%rsi)
	pop %rax
	lea -9000(%rsp),%rsp
	mov %rax,(%rsp,%rdi,8)
	lea 9000(%rsp),%rsp
	ret

flag_result:
	xor %edx,%edx
	.irp bound,1,2,3
	mov $\bound,%ecx
	call compare
	adc %rdx,%rdx
	add %rcx,%rdx
	call other
	.endr
	call compare		# with no use for its flags
	mov %rdx,%rax
	ret
compare: cmp %rcx,%rdi
	ret
other:	inc %r11
	ret

many_sites:
	mov %rdi,%r10
	.irp step,1,2,3,4,5,6,7
	call triple
	xor $\step,%r10
	.endr
	mov %r10,%rax
	ret
triple:	lea (%r10,%r10,2),%r10
	test $1,%r10b
	jz 1f
	ret
1:	inc %r10
	ret

nested:	mov %rdi,%r11
	call middle
	add %r11,%rax
	ret
middle:	push $40
	call inner
	pop %rcx
	ret
inner:	mov 8(%rsp),%rax	# an argument, which is where it is natively
	ret

both_ways:
	test %rdi,%rdi
	jz 2f
	mov %rdi,%r10
	xor %edi,%edi
	call both_ways_end
	add %r10,%rax
	ret
2:
.globl both_ways_end
both_ways_end:
	mov $0x500,%eax
	ret

recursion:
	xor %r10d,%r10d
	call 3f
	mov %r10,%rax
	ret
3:	dec %rdi
	js 4f
	push %rdi
	call 3b
	pop %rdi
	lea (%rdi,%r10,4),%r10
4:	ret

twice:	mov %rdi,%r11
	call 5f
	mov %r11,%rax
	ret
5:	call 6f
6:	add %r11,%r11
	ret

computed:
	lea .Lplaces(%rip),%rcx
	mov $0x100,%r10d
	mov $0x2000,%r11d
	mov $7,%eax
	cmp $1,%rdi
	jmp *(%rcx,%rdi,8)
.Lcarry: adc %r11,%rax
.Lten:	add %r10,%rax
.Lplain: ret
.section .data.rel.ro
.Lplaces: .quad .Lcarry, .Lten, .Lplain, labs
.section .note.GNU-stack,""
