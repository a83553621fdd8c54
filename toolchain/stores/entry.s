# Rewritten by occlum-cc for the profile gs-policy-2
# What instrumented code calls. Each routine keeps every register and the 248 bytes below %r15.
.text
.hidden __occlum_store_limit, __store_tables, __store_has_avx, __store_serve, __occlum_syscall

.macro routine name
	.global \name
	.hidden \name
	function \name
.endm

# Makes a frame that starts with a `struct registers`, and saves %rax and the flags in it.
.macro arrive
	lea -384(%r15),%r15
	.cfi_def_cfa_offset 384
	mov %rax,(%r15)
	lahf
	seto %al
	mov %rax,8(%r15)
.endm

.macro fetch
	mov 8(%r15),%rax
	add $127,%al
	sahf
	mov (%r15),%rax
.endm

.macro depart
	lea 384(%r15),%r15
	.cfi_def_cfa_offset 0
	ret
.endm

.macro ask request
	arrive
	mov $\request,%eax
	jmp serve
.endm

# Turns the address in %r11 into one in the window. A table has a word for each value of bits 12 to
# 31, which is a page's address xor its frame's. A direct store is known first, for the choice of a
# word would give away the address.
.macro translate name, kind, size, table
routine __occlum_store_\name\()_\size
	cmp __occlum_store_limit(%rip),%r11
	jb 1f
	mov %r11,%fs:32
	bt $46,%r11
	jc 3f
	mov %rax,-256(%r15)
.if \size > 1
	mov %r11d,%eax
	and $4095,%eax
	cmp $4096-\size,%eax
	ja 2f
.endif
	mov %r11d,%eax
	shr $12,%eax
	add __store_tables+\table(%rip),%eax
	xor %gs:(,%eax,8),%r11
	mov %r11,%rax
	shr $32,%rax
	jnz 2f
	mov -256(%r15),%rax
1:	ret
2:	mov -256(%r15),%rax
	mov %fs:32,%r11
3:	ask \size*256+\kind
end __occlum_store_\name\()_\size

routine __occlum_store_\name\()_\size\()_flags
	arrive
	call __occlum_store_\name\()_\size
	fetch
	depart
end __occlum_store_\name\()_\size\()_flags
.endm

.irp size, 1, 2, 4, 8, 10, 16, 28, 32, 108, 512
	translate read, 0, \size, 0
	translate write, 1, \size, 4
.endr
.irp size, 1, 2, 4, 8, 16
	translate atomic, 2, \size, 4
.endr

# Follows each write, which may have gone to the thread's own buffer. It keeps the flags.
routine __occlum_store_written
	mov %rcx,-256(%r15)
	mov %fs:32,%rcx
	lea -1(%rcx),%rcx
	jrcxz 1f
	mov -256(%r15),%rcx
	ret
1:	mov -256(%r15),%rcx
	ask 3
end __occlum_store_written

# A child of vfork would spoil the frames that its parent returns through.
routine __occlum_store_syscall
	cmp $58,%rax
	je __occlum_syscall
	ask 5
end __occlum_store_syscall

# Makes a pointer real, and keeps its upper half in the frame.
.macro make_real pointer, slot
	mov %r\pointer,\slot(%r15)
	mov %e\pointer,%e\pointer
	sub %r\pointer,\slot(%r15)
	add %gs:0x10000,%r\pointer
.endm

.macro make_whole pointer, slot
	mov %e\pointer,%e\pointer
	mov \slot(%r15),%rax
	lea (%rax,%r\pointer),%r\pointer
.endm

# strings.c has the numbers.
.macro string name, prefix, op, code, source, destination
routine __occlum_store_\name
	arrive
.if \source
	cmp __occlum_store_limit(%rip),%rsi
	jae 1f
.endif
.if \destination
	cmp __occlum_store_limit(%rip),%rdi
	jae 1f
	make_real di, 16
.endif
.if \source
	make_real si, 24
.endif
	fetch
	\prefix \op
	mov %rax,(%r15)
.if \destination
	make_whole di, 16
.endif
.if \source
	make_whole si, 24
.endif
	mov (%r15),%rax
	depart
	.cfi_def_cfa_offset 384
1:	mov $(\code)*256+4,%eax
	jmp serve
end __occlum_store_\name
.endm

.macro of_size op, code, source, destination, compares
	string \op, , \op, \code, \source, \destination
	string rep_\op, rep, \op, \code+256, \source, \destination
.if \compares
	string repne_\op, repne, \op, \code+512, \source, \destination
.endif
.endm

.macro strings stem, number, source, destination, compares
	of_size \stem\()b, \number*16+1, \source, \destination, \compares
	of_size \stem\()w, \number*16+2, \source, \destination, \compares
	of_size \stem\()l, \number*16+4, \source, \destination, \compares
	of_size \stem\()q, \number*16+8, \source, \destination, \compares
.endm

	strings movs, 0, 1, 1, 0
	strings stos, 1, 0, 1, 0
	strings lods, 2, 1, 0, 0
	strings cmps, 3, 1, 1, 1
	strings scas, 4, 0, 1, 1

.macro general move
	\move %rcx, 16
	\move %rdx, 24
	\move %rsi, 32
	\move %rdi, 40
	\move %r8, 48
	\move %r9, 56
	\move %r10, 64
	\move %r11, 72
	\move %rbx, 80
	\move %rbp, 88
.endm
.macro save register, slot
	mov \register,\slot(%r15)
.endm
.macro restore register, slot
	mov \slot(%r15),\register
.endm

# Calls __store_serve(registers, request) for the request in %eax, and leaves the frame.
# The upper halves of the AVX registers are put back only if one is in use, or SSE would slow down.
function serve
	.cfi_def_cfa_offset 384
	general save
	mov %eax,%esi
	mov %r15d,%ebx
	.cfi_undefined %rip
	lea -768(%r15),%eax
	and $-64,%eax
	add %gs:0x10000,%rax
	mov %rax,%r15
	fxsave64 (%r15)
	emms
	xor %ebp,%ebp
	cmpb $0,__store_has_avx(%rip)
	je 1f
.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	vextractf128 $1,%ymm\n,512+16*\n(%r15)
.endr
	vzeroupper
	vpxor %xmm0,%xmm0,%xmm0
.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	vpor 512+16*\n(%r15),%xmm0,%xmm0
.endr
	vptest %xmm0,%xmm0
	setnz %bpl
1:	mov %ebx,%edi
	call __store_serve
	fxrstor64 (%r15)
	test %ebp,%ebp
	jz 2f
.irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	vinsertf128 $1,512+16*\n(%r15),%ymm\n,%ymm\n
.endr
2:	mov %ebx,%eax
	add %gs:0x10000,%rax
	mov %rax,%r15
	general restore
	fetch
	depart
end serve

# The runtime starts each handler here, as it would at libc's __restore_rt.
routine __store_restorer
	.cfi_undefined %rip
	label
	mov %eax,%ecx
	call __store_handle
	mov $15,%eax
	call __occlum_syscall
end __store_restorer

# These take the place of libc's, and save the same eight words. jumps.c moves them.
.global setjmp, _setjmp, __setjmp, sigsetjmp, __sigsetjmp
.irp name, _setjmp, __setjmp, sigsetjmp, __sigsetjmp
	.type \name,@function
.endr
_setjmp:
__setjmp:
function setjmp
	label
	xor %esi,%esi
.ifdef SHUFFLED
	.nops 3
.endif
sigsetjmp:
__sigsetjmp:
	label
	lea -8(%r15),%edx
	lea -80(%r15),%r15
	.cfi_def_cfa_offset 80
	mov %rbx,(%r15)
	mov %rbp,8(%r15)
	mov %r12,16(%r15)
	mov %r13,24(%r15)
	mov %r14,32(%r15)
	mov %rdx,48(%r15)
	lea 8(%rsp),%eax
	sub %edx,%eax
	mov %rax,40(%r15)
.ifdef SHUFFLED
	call __occlum_find_return_site
	mov -256(%r15),%edx
.else
	mov (%rsp),%rdx
	mov %edx,%edx
.endif
	mov %rdx,56(%r15)
	mov %r15d,%edx
	call __store_set_jump
	test %al,(%r15)
	lea 80(%r15),%r15
	.cfi_def_cfa_offset 0
	xor %eax,%eax
	ret
end setjmp

# void __store_jump(words in the window, value), as libc's longjmp.
routine __store_jump
	mov %esi,%eax
	mov %gs:(%edi),%rbx
	mov %gs:8(%edi),%rbp
	mov %gs:16(%edi),%r12
	mov %gs:24(%edi),%r13
	mov %gs:32(%edi),%r14
	mov %gs:56(%edi),%edx
	mov %gs:48(%edi),%esi
	mov %gs:40(%edi),%r11d
	add %esi,%r11d
	.cfi_undefined %rip
	lea 8(%rsi),%r15d
	add %gs:0x10000,%r15
	and $-8,%r11d
	add %gs:0x10008,%r11
	mov %r11,%rsp
	guarded jmp,dx
end __store_jump
