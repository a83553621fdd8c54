"""An instruction, and what it does to registers, flags and memory."""

import functools

from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.directives import Note
from occlum_verify.toolchain._ir.isa import FLAGS, RIP
from occlum_verify.toolchain._ir.operands import Destination, Immediate, Memory, Operand, Register

# Kinds. From JUMP on they end a block, and from BRANCH on control may also pass to the next one.
# NOTES holds statements that are not instructions. SETTLE asks that %rsp be fit for a label here.
NOTES, PLAIN, PUSH, POP, STRING, SETTLE, CALL, INDIRECT_CALL = range(8)
JUMP, INDIRECT_JUMP, RETURN, TRAP, BRANCH = range(8, 13)


class Unsupported(Exception):
    """Code that cannot be instrumented. Whoever knows the line supplies `where`."""

    where = ""


class NoRoom(Unsupported):
    """A guard needs a register or the flags, and they are in use. gcc can be told to leave room."""


class NoRoomForTwo(NoRoom):
    """It needs a second register."""


class NeedsPolicy1(Unsupported):
    """Code that only policy 1 can run as it is meant."""


class Insn:
    """One item of a block. It never changes, since equal instructions may share one object.

    With `parts`, it is a *sequence*: those are emitted, on one line so that line numbers stay true,
    and the other fields describe the instruction that they stand for.

    `op` is the mnemonic without its size suffix. `reads` and `writes` err towards more, and `kills`
    (wholly replaced) towards less. `size` is at least the bytes accessed through `memory`, or 0 if
    none are. At most one of these describes the value given to register `result`: `sum` is
    (base, index, scale, constant), `bound` an upper bound, `address` a symbol.
    """

    __slots__ = (
        *("prefixes", "mnemonic", "op", "operands", "parts", "source", "written"),
        *("kind", "target", "symbols", "memory", "size", "reads", "writes", "kills"),
        *("result", "sum", "bound", "address"),
    )

    def __init__(self, kind: int, parts: "tuple[Insn | Note, ...] | None" = None) -> None:
        self.kind = kind
        self.parts = parts
        self.prefixes: tuple[str, ...] = ()
        self.mnemonic = self.op = self.target = self.address = ""
        self.operands: tuple[Operand, ...] = ()
        self.source = ""  # the line that it was read from, if it is unchanged
        self.written = False  # a direct call that a person wrote, which may not follow the ABI
        self.symbols: tuple[str, ...] = ()  # those whose address it takes
        self.memory: Memory | None = None
        self.size = self.reads = self.writes = self.kills = self.result = 0
        self.sum: tuple[int, int | None, int, int] | None = None
        self.bound: int | None = None

    def copy(self) -> "Insn":
        """Unlike any other, a copy may be changed until it is put in a block."""
        new = object.__new__(Insn)
        new.prefixes, new.mnemonic, new.op = self.prefixes, self.mnemonic, self.op
        new.operands, new.parts, new.source = self.operands, self.parts, self.source
        new.written, new.kind, new.target = self.written, self.kind, self.target
        new.symbols, new.memory, new.size = self.symbols, self.memory, self.size
        new.reads, new.writes, new.kills = self.reads, self.writes, self.kills
        new.result, new.sum, new.bound = self.result, self.sum, self.bound
        new.address = self.address
        return new

    def done_by(self, *parts: "Insn | Note") -> "Insn":
        """A sequence that later passes take for this instruction."""
        sequence = self.copy()
        sequence.parts, sequence.source = parts, ""
        return sequence

    @property
    def code(self) -> "tuple[Insn | Note, ...]":
        return (self,) if self.parts is None else self.parts

    def with_operand(self, old: Operand, new: Operand) -> "Insn":
        operands = [new if each is old else each for each in self.operands]
        mnemonic = self.mnemonic.replace("movabs", "mov")  # which takes only a constant
        return build(mnemonic, tuple(operands), self.prefixes)

    @property
    def has_high_byte(self) -> bool:
        """%ah and its like cannot be encoded beside %r8 to %r15."""
        return any(isinstance(each, Register) and each.is_high_byte for each in self.operands)

    @property
    def stack_step(self) -> int | None:
        """The constant that it adds to %rsp, if that is what it does."""
        is_step = self.result == isa.SP and self.sum and self.sum[:2] == (isa.SP, None)
        return self.sum[3] if self.sum and is_step else None

    @property
    def only_touches(self) -> bool:
        """`or $0` on memory and its like, which serve as a fence or a probe."""
        return self.op in ("or", "add") and bool(self.operands) and _constant(self.operands[0]) == 0

    @property
    def is_bit_string(self) -> bool:
        """A bit test of memory by a register, which can reach far past its operand."""
        if self.op not in isa.BIT_TESTS or not self.memory:
            return False
        return isinstance(self.operands[0], Register) and self.operands[0].width > 0


def notes(statements: list[Note]) -> Insn:
    return Insn(NOTES, tuple(statements))


SETTLE_HERE = Insn(SETTLE, ())


@functools.cache
def make(mnemonic: str, *operands: Operand) -> Insn:
    """An instruction, with its operands in AT&T order: the destination comes last."""
    return build(mnemonic, operands)


@functools.cache
def operation(mnemonic: str) -> str:
    if mnemonic not in isa.SUFFIXED and mnemonic[-1] in "bwlq" and mnemonic[:-1] in isa.SUFFIXED:
        return mnemonic[:-1]
    return mnemonic


def _is_string(op: str, operands: tuple[Operand, ...]) -> bool:
    """`movsd` and `cmpsd` are also the names of SSE instructions."""
    return op in isa.MASKED_STORES or (
        op in isa.STRINGS
        and not any(isinstance(each, Register) and each.name[:3] == "xmm" for each in operands)
    )


def build(mnemonic: str, operands: tuple[Operand, ...], prefixes: tuple[str, ...] = ()) -> Insn:
    """As `make`, with prefixes, and always a new object."""
    insn = Insn(PLAIN)
    insn.prefixes, insn.mnemonic, insn.operands = prefixes, mnemonic, operands
    insn.op = op = operation(mnemonic)
    insn.reads, insn.writes = isa.IMPLICIT.get(op, (0, 0))
    if op in isa.TRANSFERS:
        _describe_transfer(insn)
    elif op in isa.TRAPS:
        insn.kind = TRAP
    elif _is_string(op, operands):
        insn.kind = STRING
        insn.reads = insn.writes = isa.mask(isa.AX, isa.CX, isa.SI, isa.DI)
    else:
        _describe_operands(insn)
        _describe_effects(insn)
    return insn


def _describe_transfer(insn: Insn) -> None:
    op = insn.op
    if op == "ret":
        insn.kind, insn.reads = RETURN, isa.RETURN_READS
    elif isinstance(destination := insn.operands[0], Destination):
        insn.kind = JUMP if op == "jmp" else CALL if op == "call" else BRANCH
        insn.target = destination.name
        insn.reads |= isa.BRANCHES.get(op, 0)
    else:
        insn.kind = INDIRECT_JUMP if op == "jmp" else INDIRECT_CALL
        _describe_operands(insn)
    if op == "call":
        insn.kills = insn.writes = isa.CALL_CLOBBERS


def _describe_operands(insn: Insn) -> None:
    for operand in insn.operands:
        if isinstance(operand, Register):
            if operand.width:
                insn.reads |= 1 << operand.number
        elif isinstance(operand, Memory):
            insn.memory = operand
            insn.reads |= operand.registers
            insn.symbols += operand.displacement.symbols
            if not insn.op.startswith(isa.NO_ACCESS):
                insn.size = 512 if insn.op.startswith(isa.WIDE_ACCESS) else 32
        elif isinstance(operand, Immediate):
            insn.symbols += operand.expression.symbols


def _constant(operand: Operand) -> int | None:
    return operand.expression.value if isinstance(operand, Immediate) else None


def _describe_effects(insn: Insn) -> None:
    op, operands = insn.op, insn.operands
    insn.kills = isa.FLAGS_SET.get(op, 0)
    if op in ("push", "pushf", "pop"):
        insn.kind = POP if op == "pop" else PUSH
    elif op == "syscall":
        insn.kills = isa.mask(isa.CX, isa.R11)
    elif op in isa.SHIFTS and (len(operands) < 2 or (_constant(operands[0]) or 0) & 31):
        insn.kills = FLAGS
    elif op == "imul" and len(operands) == 1:
        insn.reads, insn.writes = insn.reads | 1 << isa.AX, isa.mask(isa.AX, isa.DX)
    if op in isa.WRITES_EVERY_OPERAND:
        for each in operands:
            if isinstance(each, Register) and each.width:
                insn.writes |= 1 << each.number
    elif operands and op not in isa.WRITES_NO_OPERAND:
        if isinstance(last := operands[-1], Register) and last.width:
            _describe_result(insn, last)


def _describe_result(insn: Insn, destination: Register) -> None:
    """Notes the register written, and its value where the policy promises to follow it."""
    op, first, memory = insn.op, insn.operands[0], insn.memory
    insn.result = result = destination.number
    bit = 1 << result
    insn.writes |= bit
    if destination.width < 32:
        return
    if op in ("xor", "sub") and first is destination:
        insn.reads &= ~bit
        insn.kills |= bit
    elif op in isa.OVERWRITES:
        insn.kills |= bit
        if not (memory and memory.registers & bit):
            for each in insn.operands[:-1]:
                if isinstance(each, Register) and each.number == result:
                    break
            else:
                insn.reads &= ~bit
    source = first.number if isinstance(first, Register) and first.width == 64 else None
    constant = _constant(first)
    if constant is not None and not -(1 << 31) < constant < 1 << 31:
        constant = None

    if op in isa.ZERO_EXTENDS:
        insn.bound = isa.ZERO_EXTENDS[op]
    elif op in ("mov", "and") and constant is not None and constant >= 0:
        insn.bound = constant
    elif destination.width != 64:
        return
    elif op == "mov" and source is not None:
        insn.sum = (source, None, 1, 0)
    elif op == "add" and source is not None:
        insn.sum = (result, source, 1, 0)
    elif op in ("add", "sub") and constant is not None:
        insn.sum = (result, None, 1, constant if op == "add" else -constant)
    elif op in ("inc", "dec"):
        insn.sum = (result, None, 1, 1 if op == "inc" else -1)
    elif op == "lea" and memory and not memory.segment and memory.base is not None:
        if memory.base == RIP:
            insn.address = memory.displacement.symbol
        elif memory.offset is not None:
            insn.sum = (memory.base, memory.index, memory.scale, memory.offset)
