"""Reads one AT&T instruction. Equal lines share one `Insn`, which must therefore never change."""

import functools
import re

from occlum_verify.toolchain import _isa as isa
from occlum_verify.toolchain._isa import FLAGS, REGISTERS, RIP, SP

# Kinds. From JUMP on they end a block, and from BRANCH on control may also pass to the next one.
TEXT, PLAIN, PUSH, POP, STRING, SETTLE, CALL, INDIRECT_CALL, UNLABELLED_CALL = range(9)
JUMP, INDIRECT_JUMP, RETURN, TRAP, BRANCH = range(9, 14)

SYMBOL = re.compile(r"(?<![\w.$%@])\$?((?:[^\W\d]|\.)[\w.$]*)")
_OPERAND = re.compile(r"(?:[^,(]+|\([^)]*\)?)+")
_ADDRESS = re.compile(r"(?:%(\w\w):)?(.*?)(?:\((%\w+)?(?:,(%\w+)(?:,([1248]))?)?\))?")
_AVX512 = r"%(?:zmm|k\d|[xy]mm(?:1[6-9]|[23]\d))"  # compiled only if needed
_TARGET = re.compile(r"((?:[^\W\d]|[.$])[\w.$]*)(?:@PLT|@plt)?")
_BITS: dict[int | None, int] = {None: 0, RIP: 0} | {each: 1 << each for each in range(16)}


class Unsupported(Exception):
    """Code that cannot be instrumented. The parser or the block supplies `where`."""

    where = ""


class NoRoom(Unsupported):
    """A guard needs a register or the flags, and they are in use. gcc can be told to leave room."""


def number(text: str) -> int | None:
    try:
        return int(text, 0)
    except ValueError:
        return None


class Memory:
    """`%segment:displacement(base,index,scale)`. `offset` is the displacement, if a number."""

    __slots__ = ("base", "displacement", "index", "offset", "registers", "scale", "segment", "text")

    def __init__(self, text: str) -> None:
        match = _ADDRESS.fullmatch(text)
        assert match
        segment, displacement, base, index, scale = match.groups()
        if "%" in displacement:
            raise Unsupported(f"cannot read the operand {text}")
        self.text = text
        self.segment: str | None = segment
        self.displacement: str = displacement
        self.offset = number(displacement) if displacement else 0
        self.base = RIP if base == "%rip" else _address_register(base)
        self.index = _address_register(index)
        self.scale = int(scale or 1)
        self.registers = _BITS[self.base] | _BITS[self.index]

    def spelled(self, names: list[str], displacement: str) -> str:
        base = "" if self.base is None else names[self.base]
        index = "" if self.index is None else f",{names[self.index]},{self.scale}"
        return f"{displacement}({base}{index})"


def _address_register(name: str | None) -> int | None:
    if name is None:
        return None
    register, width = REGISTERS.get(name, (0, 0))
    if width != 64:
        raise Unsupported(f"{name} in an address cannot be sandboxed; use a 64-bit register")
    return register


class Insn:
    """An instruction, or (kind TEXT) a line that passes through untouched.

    `reads` and `writes` err towards more, and `kills` (wholly replaced) towards less. `size` is
    at least the bytes accessed through `memory`, or 0 if none are. At most one of the last three
    fields describes the value given to register `result`:
    `sum` is (base, index, scale, constant), `bound` an upper bound, `address` a symbol.
    """

    kind = TEXT
    prefix = mnemonic = op = target = address = ""
    operands: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()
    memory: Memory | None = None
    size = reads = writes = kills = result = 0
    irregular = False  # needs lowering
    sum: tuple[int, int | None, int, int] | None = None
    bound: int | None = None

    def __init__(self, text: str) -> None:
        self.text = text

    def changed(self, text: str, kind: int) -> "Insn":
        copy = Insn(text)
        copy.__dict__.update(self.__dict__, text=text, kind=kind, irregular=False)
        return copy

    def spelled(self, old: str, new: str) -> str:
        """The instruction with one operand replaced."""
        operands = ",".join([new if each == old else each for each in self.operands])
        return f"\t{self.prefix}{self.mnemonic} {operands}"


KNOWN: dict[str, Insn] = {}
_MEMORIES: dict[str, Memory] = {}


def parse(line: str) -> Insn:
    insn = KNOWN.get(line)
    if insn is None:
        insn = KNOWN[line] = _parse(line)
    return insn


def _parse(line: str) -> Insn:
    insn = Insn(line)
    words = line.replace(";", " ").split()
    while len(words) > 1 and (words[0] in isa.PREFIXES or words[0] in isa.IGNORED_PREFIXES):
        word = words.pop(0)
        insn.prefix += word + " " if word in isa.PREFIXES else ""
    insn.mnemonic = mnemonic = words[0].lower()
    insn.op = op = _operation(mnemonic)
    rest = "".join(words[1:])
    insn.operands = tuple(
        _OPERAND.findall(rest) if "(" in rest else rest.split(",") if rest else ()
    )
    if op[0] in "vk" and re.search(_AVX512, rest):
        raise Unsupported("the sandbox policy forbids AVX-512; the limit is -march=x86-64-v3")

    insn.kind = PLAIN
    insn.reads, insn.writes = isa.IMPLICIT.get(op, (0, 0))
    if op in isa.BRANCHES or op in ("jmp", "call", "ret"):
        _read_transfer(insn)
    elif op in isa.TRAPS:
        insn.kind, insn.text = TRAP, "\tud2"
    elif op in isa.MASKED_STORES or (op in isa.STRINGS and "%xmm" not in rest):
        _read_string(insn)
    else:
        _read_operands(insn, insn.operands)
        _read_effects(insn)
    return insn


@functools.cache
def _operation(mnemonic: str) -> str:
    """The mnemonic without its size suffix."""
    op = mnemonic
    if op not in isa.SUFFIXED and op[-1] in "bwlq" and op[:-1] in isa.SUFFIXED:
        op = op[:-1]
    if op in isa.FORBIDDEN or op.startswith(isa.FORBIDDEN_STEMS):
        raise Unsupported(f"the sandbox policy forbids {mnemonic}")
    if not op.isalnum() or f"%{op}" in isa.SEGMENTS or op.startswith(("addr", "data", "rex")):
        raise Unsupported(f"the prefix or statement {mnemonic} cannot be instrumented")
    return op


def _read_transfer(insn: Insn) -> None:
    op, operands = insn.op, insn.operands
    if op == "ret":
        if operands:
            raise Unsupported("a ret that pops arguments cannot be instrumented")
        insn.kind, insn.reads = RETURN, isa.RETURN_READS
        return
    if len(operands) != 1:
        raise Unsupported(f"{op} takes one operand")
    if operands[0][0] in "*%" and op in ("jmp", "call"):
        insn.kind = INDIRECT_JUMP if op == "jmp" else INDIRECT_CALL
        insn.operands = (operands[0].lstrip("*"),)
        insn.irregular = True
        _read_operands(insn, insn.operands)
    else:
        match = _TARGET.fullmatch(operands[0].removeprefix("(").removesuffix(")"))
        if not match or match[1] == ".":
            raise Unsupported("instrumenting moves code, so a branch must name a label")
        insn.kind = {"jmp": JUMP, "call": CALL}.get(op, BRANCH)
        insn.target = match[1]
        insn.text = f"\t{op} {operands[0]}"
        insn.reads |= isa.BRANCHES.get(op, 0)
    if op == "call":
        insn.kills = insn.writes = isa.CALL_CLOBBERS


def _read_string(insn: Insn) -> None:
    if insn.op == "movs" and insn.operands and "(%rdi)" not in insn.operands[-1]:
        raise Unsupported("write movs with its size suffixes")
    if any(mark in operand for operand in insn.operands for mark in ("%fs", "%gs", "(%e")):
        raise Unsupported("a string instruction must use plain (%rsi) and (%rdi)")
    insn.kind = STRING
    insn.reads = insn.writes = isa.mask(isa.AX, isa.CX, isa.SI, isa.DI)


def _read_operands(insn: Insn, operands: tuple[str, ...]) -> None:
    for operand in operands:
        register = REGISTERS.get(operand)
        if register:
            insn.reads |= 1 << register[0]
        elif not operand:
            raise Unsupported("an operand is missing")
        elif operand[0] == "$":
            value = number(operand[1:])
            if value is None:
                insn.symbols += tuple(SYMBOL.findall(operand))
            elif not -128 <= value < 128 and may_hold_magic(value):
                insn.irregular = True
        elif operand[0] != "%" or ":" in operand:
            _read_memory(insn, operand)
        elif operand in isa.SEGMENTS or operand.lower() in REGISTERS:
            raise Unsupported(f"the operand {operand} cannot be instrumented")


def _read_memory(insn: Insn, operand: str) -> None:
    memory = _MEMORIES.get(operand)
    if memory is None:
        memory = _MEMORIES[operand] = Memory(operand)
    insn.memory = memory
    insn.reads |= memory.registers
    if memory.offset is None:
        insn.symbols += tuple(SYMBOL.findall(memory.displacement))
        if "." in insn.symbols:
            raise Unsupported("instrumenting moves code, so an address must name a label")
    elif memory.base == RIP:
        raise Unsupported("instrumenting moves code, so a %rip-relative address must name a label")
    elif not -128 <= memory.offset < 128 and may_hold_magic(memory.offset):
        insn.irregular = True
    if memory.segment not in (None, "fs"):
        raise Unsupported(f"%{memory.segment} is not for programs to use in the sandbox")
    if not insn.op.startswith(isa.NO_ACCESS):
        insn.size = 512 if insn.op.startswith(isa.WIDE_ACCESS) else 32
        has_offset = memory.base == RIP and memory.displacement not in insn.symbols
        if memory.segment or memory.base is None or has_offset:
            insn.irregular = True


def may_hold_magic(value: int) -> bool:
    """Whether this constant can make up two or more bytes of `0f 1f 84 1b` in an instruction.

    What it can complete with its first or last byte alone is caught through its neighbour.
    """
    size = 4 if -(1 << 31) <= value < 1 << 32 else 8
    data = (value % (1 << 8 * size)).to_bytes(size, "little")
    return (
        b"\x0f\x1f\x84\x1b" in data
        or data.startswith((b"\x1f\x84\x1b", b"\x84\x1b"))
        or data.endswith((b"\x0f\x1f\x84", b"\x0f\x1f"))
    )


def _read_effects(insn: Insn) -> None:
    op, operands = insn.op, insn.operands
    insn.kills = isa.FLAGS_SET.get(op, 0)
    if op in ("push", "pushf", "pop"):
        insn.kind = POP if op == "pop" else PUSH
        if insn.mnemonic[-1] == "w" or (operands and REGISTERS.get(operands[0], (0, 64))[1] != 64):
            raise Unsupported("only 64-bit values can be pushed and popped")
        if op == "pop" and insn.reads & 1 << SP and insn.memory:
            raise Unsupported("a pop into the stack cannot be instrumented")
    elif op in ("leave", "syscall"):
        insn.irregular = True
        insn.kills = isa.mask(isa.CX, isa.R11) if op == "syscall" else 0
    elif op in isa.BIT_TESTS and insn.memory and operands[0] in REGISTERS:
        insn.irregular = True
    elif op in isa.SHIFTS and (len(operands) < 2 or (number(operands[0][1:]) or 0) & 31):
        insn.kills = FLAGS
    elif op == "imul" and len(operands) == 1:
        insn.reads, insn.writes = insn.reads | 1 << isa.AX, isa.mask(isa.AX, isa.DX)
    elif insn.memory and (op == "sbb" or (op == "test" and "%bl" in operands)):
        insn.irregular = True  # these begin with 1b, and with 84 1b
    if op in isa.WRITES_EVERY_OPERAND:
        insn.writes |= isa.mask(*(REGISTERS[each][0] for each in operands if each in REGISTERS))
    elif operands and operands[-1] in REGISTERS and op not in isa.WRITES_NO_OPERAND:
        _read_result(insn)


def _read_result(insn: Insn) -> None:
    """Notes the register written, and its value where the policy promises to follow it."""
    op, operands, memory = insn.op, insn.operands, insn.memory
    result, width = REGISTERS[operands[-1]]
    bit = 1 << result
    insn.result = result
    insn.writes |= bit
    if width < 32:
        return
    source, source_width = REGISTERS.get(operands[0], (-1, 0))
    if op in ("xor", "sub") and operands[0] == operands[-1]:
        insn.reads &= ~bit
        insn.kills |= bit
    elif op in isa.OVERWRITES:
        insn.kills |= bit
        in_address = memory and result in (memory.base, memory.index)
        if not in_address and all(
            REGISTERS.get(each, (-1,))[0] != result for each in operands[:-1]
        ):
            insn.reads &= ~bit
    constant = number(operands[0][1:]) if operands[0][0] == "$" else None
    if constant is not None and not -(1 << 31) < constant < 1 << 31:
        constant = None

    if op in isa.ZERO_EXTENDS:
        insn.bound = isa.ZERO_EXTENDS[op]
    elif op in ("mov", "and") and constant is not None and constant >= 0:
        insn.bound = constant
    elif width != 64:
        return
    elif op == "mov" and source_width == 64:
        insn.sum = (source, None, 1, 0)
    elif op == "add" and source_width == 64:
        insn.sum = (result, source, 1, 0)
    elif op in ("add", "sub") and constant is not None:
        insn.sum = (result, None, 1, constant if op == "add" else -constant)
    elif op in ("inc", "dec"):
        insn.sum = (result, None, 1, 1 if op == "inc" else -1)
    elif op == "lea" and memory and not memory.segment and memory.base is not None:
        if memory.base == RIP:
            insn.address = memory.displacement
        elif memory.offset is not None:
            insn.sum = (memory.base, memory.index, memory.scale, memory.offset)
