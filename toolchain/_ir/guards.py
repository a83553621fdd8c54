"""The policy's constants and instruction sequences."""

from occlum_verify.toolchain._ir.directives import Label
from occlum_verify.toolchain._ir.insn import Insn, make
from occlum_verify.toolchain._ir.isa import BX
from occlum_verify.toolchain._ir.operands import (
    R32,
    R64,
    Destination,
    Expression,
    Immediate,
    Memory,
    register,
)
from occlum_verify.toolchain._target import MPX, Target

GUARD_SIZE = 4096
STACK_SLACK = 1024
WINDOW_BASE = Memory(None, 0x10000, segment="gs")
LABEL = make("nopl", Memory(BX, 0x4D4C434F, BX))

# No other numeric label survives parsing. SKIP ends a part of a sequence that may be jumped over.
SKIP, TO_SKIP = Label("8"), Destination("8f")
TRAP_LABEL, TO_TRAP = Label("9"), make("jne", Destination("9f"))

_MAGIC = b"\x0f\x1f\x84\x1b"
_MINUS_MAGIC = Immediate(0xE47BE0F1)
_DATA_BOUNDS, _LABEL_BOUNDS = register("bnd0"), register("bnd1")


def in_window(
    base: int | None, displacement: Expression | int = 0, index: int | None = None, scale: int = 1
) -> Memory:
    """An operand that is safe in gs, whatever its registers hold."""
    return Memory(base, displacement, index, scale, "gs", 32)


def memory_guard(number: int) -> tuple[Insn, Insn]:
    """Always of a register: qemu 7.2 misreads a bound check with an index or a displacement."""
    return make("bndcl", R64[number], _DATA_BOUNDS), make("bndcu", R64[number], _DATA_BOUNDS)


def guarded(target: Target, transfer: str, address: int, scratch: int) -> tuple[Insn, ...]:
    """A `jmp` or `call` to the label in register `address`. In gs it clobbers the flags."""
    if target is MPX:
        return (
            make("mov", Memory(address), R64[scratch]),
            make("bndcl", R64[scratch], _LABEL_BOUNDS),
            make("bndcu", R64[scratch], _LABEL_BOUNDS),
            make(transfer, R64[address]),
        )
    return (
        make("mov", _MINUS_MAGIC, R32[scratch]),
        make("add", in_window(address), R32[scratch]),
        TO_TRAP,
        make("mov", R32[address], R32[address]),
        make("add", WINDOW_BASE, R64[address]),
        make(transfer, R64[address]),
    )


def may_hold_magic(value: int | None) -> bool:
    """Whether this constant can make up two or more bytes of a label's magic in an instruction.

    What it can complete with its first or last byte alone is caught through its neighbour.
    """
    if value is None or -4096 < value < 4096:
        return False
    size = 4 if -(1 << 31) <= value < 1 << 32 else 8
    data = (value % (1 << 8 * size)).to_bytes(size, "little")
    return (
        _MAGIC in data
        or data.startswith((_MAGIC[1:], _MAGIC[2:]))
        or data.endswith((_MAGIC[:3], _MAGIC[:2]))
    )
