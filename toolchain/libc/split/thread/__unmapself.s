# Rewritten by occlum-cc for the profile gs-policy-2
# void __unmapself(base, size): ends a thread whose stack is in that mapping.
#
# The gate touches no data stack, and the runtime keeps a thread's control stack until it exits.
.text
.global __unmapself
.hidden __unmapself, __occlum_syscall
function __unmapself
	label
	mov $11,%eax
	call __occlum_syscall
	xor %edi,%edi
	mov $60,%eax
	call __occlum_syscall
end __unmapself
