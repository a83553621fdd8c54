"""How a program keeps its two stacks under policy 2.

%rsp is the control stack, which holds only return addresses. The program's own stack keeps its
native layout, with a *hole* in the place of each return address, and is reached through %r15.

%r15 need not follow each push and pop. The native stack pointer is %r15 plus a *bias* that is known
at every instruction. The bias is 0 at a call, and so AT_ENTRY where a function starts and ends.
"""

from occlum_verify.toolchain._ir.operands import Memory

DATA_STACK = 15
CONTROL_BASE = Memory(None, 0x10008, segment="gs")
VAULT_BASE = Memory(None, 0x10010, segment="gs")
CHECKED_CALL, CHECKED_START = "__occlum_checked_call", "__occlum_checked_start"  # in libc
FIND_RETURN_SITE = "__occlum_find_return_site"  # in shuffled/support.s

AT_ENTRY = -8
MOVING = -1  # as Block.unsplit: %rsp is the native stack pointer, as a real address

# A signal leaves 256 bytes below %r15 alone. They hold, from the top: up to -LOWEST_BIAS bytes of
# the frame, the native red zone, a slot at SPILL from the native pointer, and one at LATE_SPILL
# from %r15.
LOWEST_BIAS = -112
SPILL = -136
LATE_SPILL = -256

# These return a second time by a guarded jump, so each call of one is followed by a label.
RETURNS_TWICE = frozenset(("setjmp", "_setjmp", "__setjmp", "sigsetjmp", "__sigsetjmp"))

# With -fcf-protection=return, gcc saves and unwinds a shadow stack wherever it leaves frames
# without returning. The control stack is one, so these two are rewritten to read and move %rsp.
READ_CONTROL, POP_CONTROL = "rdsspq", "incsspq"
