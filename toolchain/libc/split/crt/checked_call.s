# Rewritten by occlum-cc for the profile gs-policy-2
# With --check-calls, an indirect call comes here with its target in %r11d. It changes %r10 too.
#
# The table has a byte for each 8 of the code. A label is 8 bytes long, so only one can start in
# them, and the guard at the end accepts nothing else.
.text
.global __occlum_checked_call
.hidden __occlum_checked_call, __occlum_callable, __occlum_code_start, __occlum_code_end
function __occlum_checked_call
	lea __occlum_code_end(%rip),%r10d
	cmp %r10d,%r11d
	jae 9f
	lea __occlum_code_start(%rip),%r10d
	sub %r10d,%r11d
	jb 9f
	ror $3,%r11
	lea __occlum_callable(%rip),%r10d
	cmpb $0,%gs:(%r10d,%r11d)
	je 9f
	rol $3,%r11
	lea __occlum_code_start(%rip),%r10d
	add %r10d,%r11d
	mov $0xe47be0f1,%r10d
	add %gs:(%r11d),%r10d
	jne 9f
	mov %r11d,%r11d
	add %gs:0x10000,%r11
	jmp *%r11
end __occlum_checked_call
