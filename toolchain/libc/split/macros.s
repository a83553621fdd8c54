# Comes before each file under split/ that is sandboxed by hand, and that the rewriter leaves alone.
.cfi_sections .debug_frame
.ident "occlum-cc gs-policy-2"

.macro label
	nopl 0x4d4c434f(%rbx,%rbx,1)
.endm

# The caller's %r15 is the frame's address, and the return address is at (%rsp).
.macro function name
	.type \name,@function
\name:
	.cfi_startproc
	.cfi_def_cfa %r15,0
	.cfi_val_offset %r15,0
	.cfi_escape 0x10,16,2,0x77,0
	.cfi_escape 0x16,7,2,0x77,8
.endm

.macro end name
9:	ud2
	.cfi_endproc
	.size \name,.-\name
.endm

# A jmp or call to the offset in %eax, %ecx or %edx, which becomes a real address. It uses %r11.
.macro guarded transfer, to
	mov $0xe47be0f1,%r11d
	add %gs:(%e\to),%r11d
	jne 9f
	mov %e\to,%e\to
	add %gs:0x10000,%r\to
	\transfer *%r\to
.endm
