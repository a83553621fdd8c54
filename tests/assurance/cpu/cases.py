"""Makes the machine states in which an instruction is most likely to surprise."""

import struct
from typing import NamedTuple

from occlum_verify.disasm import screen
from occlum_verify.disasm.policy import PAGE
from occlum_verify.disasm.registers import NONE, R15, RIP, RSP
from tests.assurance.closed_loop.encode import RCX
from tests.assurance.cpu import native
from tests.assurance.cpu.native import DATA, WINDOW, WINDOW_END
from tests.assurance.decoders.encodings import edge_number

ALL = (1 << 64) - 1
DIRECTION = 0x400
REGIONS = {"gs": (WINDOW, WINDOW_END - 1), "mpx": (DATA, DATA + PAGE - 1)}
REGIONS["gs2"] = REGIONS["gs"]
SEGMENT_BASES = {0: 0, screen.FS: native.FS_BASE, screen.GS: WINDOW}

_ARITHMETIC_FLAGS = 0x8D5
# Sign and exponent, and significand: zero, one, a denormal, the largest, infinity and two NaNs.
_LONG_DOUBLES = [
    struct.pack("<QH6x", significand, exponent)
    for exponent, significand in (
        *((0, 0), (0x3FFF, 1 << 63), (0, 1), (0x7FFE, ALL)),
        *((0xFFFF, 1 << 63), (0x7FFF, 3 << 62), (0x7FFF, 5 << 61)),
    )
]


class _Operand(NamedTuple):
    """Stands for an Access where the verifier lists none: it is aimed all the same."""

    base: int
    index: int
    scale: int
    size: int
    segment: int
    displaced: bool = True
    offset: int = 0
    slack: int = 0
    proves: bool = False


def confined_by_gs(instruction):
    """Whether it has the one kind of operand that the policy takes as safe unseen."""
    accesses = instruction.mnemonic not in screen.NO_ACCESS
    return accesses and screen.GS in instruction.prefixes and instruction.address_width == 32


def control_stack(shape, profile):
    """The access of `call` or `ret`, which under policy 2 the verifier does not list."""
    offset = {"call": -8, "ret": 0}.get(shape.instruction.mnemonic)
    if profile != "gs2" or offset is None:
        return []
    return [_Operand(RSP, NONE, 1, 8, 0, displaced=False, offset=offset, proves=True)]


class Cases:
    def __init__(self, rng):
        self.rng = rng
        self._fpus = [self._fpu() for _ in range(512)]
        self._memories = [self._pattern(64) for _ in range(512)]
        self._values = {p: [self._value(*r) for _ in range(8192)] for p, r in REGIONS.items()}

    def make(self, shape, profile, rip):
        rng, instruction = self.rng, shape.instruction
        registers = rng.choices(self._values[profile], k=16)
        if rng.random() < 0.3:  # counts, selectors, divisors and comparands that work
            registers[:3] = rng.choices((0, 0, 1, 3), k=3)
        sizes = shape.displacement_size, shape.immediate_size
        displacement, immediate = (_signed(edge_number(rng, 8 * s), s) if s else 0 for s in sizes)
        if shape.direct and -shape.length <= immediate < 0:
            immediate = 1  # a branch into itself would not stop
        operands = [*shape.accesses, *unlisted_operands(shape)]
        rng.shuffle(operands)
        for operand in operands:
            if rng.random() < 0.95:
                target = self._target(operand, profile, harmless=len(operands) > 1)
                displacement = _aim(operand, target, registers, displacement, shape, rip)
        if profile == "gs2" and instruction.mnemonic in ("mov", "call", "ret"):
            displacement *= not self._make_control(instruction, registers)
        if instruction.category == "STRINGOP" and rng.random() < 0.5:
            registers[RCX] = rng.choice((0, 0, 1, 2, 1 << 32))
        if shape.bit_offset != NONE and rng.random() < 0.9:
            width = instruction.operand_width
            registers[shape.bit_offset] = rng.choice((0, width - 1, width, rng.randrange(width)))
        code = instruction.head + b"".join(
            (number % (1 << 8 * size)).to_bytes(size, "little")
            for number, size in zip((displacement, immediate), sizes, strict=True)
        )
        flags = 0x202 | rng.getrandbits(12) & (_ARITHMETIC_FLAGS | DIRECTION)
        memory, fpu = rng.choice(self._memories), rng.choice(self._fpus)
        return native.Input(registers, flags, rip, code, memory, fpu)

    def _make_control(self, instruction, registers):
        """Often puts its source, or %rsp, at an end of the control area, and %r15 in the region."""
        rng, source = self.rng, instruction.operands[1]
        register = min(source.register, source.base) if instruction.mnemonic == "mov" else RSP
        if register >= RIP or rng.random() < 0.4:
            return False
        registers[R15] = DATA
        inset = rng.choice((0, 0, 8, 16, PAGE - 8, PAGE))
        registers[register] = rng.choice((native.CONTROL + inset, native.CONTROL_END - inset))
        return rng.random() < 0.7

    def _target(self, operand, profile, harmless):
        """An address against the edge of a mapped page: flush with it, across it, or outside."""
        rng, size = self.rng, max(operand.size, 1)
        if operand.segment == screen.GS and rng.random() < 0.3:
            return native.BASE_PAGE + rng.choice((0, 0, 0, 0, 1, 8))
        anywhere = profile != "mpx" and operand.base != RIP and operand.segment != screen.FS
        start = rng.choice(native.WRITABLE) if anywhere else DATA
        end = start + PAGE
        if rng.random() < (0.7 if harmless else 0.45):
            return rng.choice((start, end - size, start, end - size, start + 1024))
        some = rng.randint(1, size)
        below = start - operand.slack - 1, start - some, start - size, start - PAGE
        return rng.choice((*below, below[0], end - some, end, end, end + PAGE - size))

    def _value(self, first, last):
        rng = self.rng
        if rng.random() < 0.7:
            return edge_number(rng, 64)
        return (rng.choice((first, last)) + _signed(edge_number(rng, 16), 2)) & ALL

    def _pattern(self, size):
        """Zeros and ones matter most: they are the empty and the full mask."""
        rng = self.rng
        lanes = b"".join(edge_number(rng, 32).to_bytes(4, "little") for _ in range(size // 4))
        return rng.choice((bytes(size), b"\xff" * size, lanes, rng.randbytes(size)))

    def _fpu(self):
        """Exceptions masked, unmasked or pending; the x87 stack empty, full or ragged."""
        rng = self.rng
        masks = rng.choice((0x3F, 0x3F, 0, 0, rng.getrandbits(6)))
        raised = rng.getrandbits(6) & (masks if rng.random() < 0.9 else 0x3F)
        status = rng.getrandbits(7) << 8 | raised | (0x8080 if raised & ~masks else 0)
        tags = rng.choice((0, 0xFF, rng.getrandbits(8)))
        mxcsr = rng.choice((0x1F80, 0x1F80, 0x9FC0, 0))
        control = 0x340 | masks | rng.getrandbits(2) << 10
        stack = b"".join(rng.choices([*_LONG_DOUBLES, rng.randbytes(10) + bytes(6)], k=8))
        return struct.pack("<HHB19xI4x", control, status, tags, mxcsr) + stack + self._pattern(256)


def unlisted_operands(shape):
    """Those that need no check: confined by %gs, or never accessed."""
    instruction = shape.instruction
    confined = confined_by_gs(instruction)
    if not confined and instruction.mnemonic not in screen.NO_ACCESS:
        return []
    return [
        _Operand(o.base, o.index, o.scale, o.size, screen.GS if confined else 0, not o.hidden)
        for o in instruction.operands
        if o.kind == "memory" and not (o.hidden and o.base == RSP)
    ]


def _aim(operand, target, registers, displacement, shape, rip):
    """Sets a register, or returns a new displacement, to put the operand at or close to `target`.

    A miss does no harm: the checks work out the address for themselves.
    """
    rest = target - SEGMENT_BASES[operand.segment] - operand.offset
    if operand.base == RIP:
        return rest - rip - shape.length
    if operand.base == operand.index == NONE:
        return rest
    rest -= displacement if operand.displaced else 0
    if operand.base == NONE:
        registers[operand.index] = rest // operand.scale & ALL
        return displacement + rest % operand.scale
    if operand.index != NONE:
        rest -= registers[operand.index] * operand.scale
    # With 32-bit addressing, the upper half keeps its junk.
    kept = ALL << 32 if shape.instruction.address_width == 32 and operand.segment else 0
    registers[operand.base] = (registers[operand.base] & kept | rest & ~kept) & ALL
    return displacement


def _signed(number, size):
    return number - (number >> (8 * size - 1) << 8 * size)
