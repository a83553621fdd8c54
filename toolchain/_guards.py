"""The policy's instruction sequences, as text. Each is one line, which keeps line numbers true."""

from occlum_verify.toolchain._isa import R32, R64

GUARD_SIZE = 4096
STACK_SLACK = 1024
WINDOW_BASE = "%gs:0x10000"
LABEL = "nopl 0x4d4c434f(%rbx,%rbx,1)"

# A failed check jumps to the next of these. No other numeric label survives reading.
TO_TRAP = "jne 9f"
TRAP = "9:\tud2"


def memory_guard(register: int) -> str:
    """Always of a register: qemu 7.2 misreads a bound check with an index or a displacement."""
    return f"\tbndcl {R64[register]},%bnd0; bndcu {R64[register]},%bnd0;"


def guarded(profile: str, transfer: str, target: int, scratch: int) -> str:
    """A `jmp` or `call` to the label in `target`. In gs it clobbers the flags."""
    r, s = R64[target], R64[scratch]
    if profile == "mpx":
        return f"mov ({r}),{s}; bndcl {s},%bnd1; bndcu {s},%bnd1; {transfer} *{r}"
    r32, s32 = R32[target], R32[scratch]
    return (
        f"mov $0xe47be0f1,{s32}; add %gs:({r32}),{s32}; {TO_TRAP}; "
        f"mov {r32},{r32}; add {WINDOW_BASE},{r}; {transfer} *{r}"
    )
