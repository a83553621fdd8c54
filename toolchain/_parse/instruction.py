"""Reads one AT&T instruction."""

import functools
import re

from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.insn import POP, PUSH, Insn, Unsupported, build, operation
from occlum_verify.toolchain._ir.isa import RIP, SP
from occlum_verify.toolchain._ir.operands import (
    GENERAL,
    ZERO,
    Destination,
    Expression,
    Immediate,
    Memory,
    Operand,
    Register,
    register,
)

SYMBOL = re.compile(r"(?<![\w.$%@])\$?((?:[^\W\d]|\.)[\w.$]*)")
_OPERAND = re.compile(r"(?:[^,(]+|\([^)]*\)?)+")
_ADDRESS = re.compile(r"(?:%(\w\w):)?(.*?)(?:\((%\w+)?(?:,(%\w+)(?:,([1248]))?)?\))?")
_AVX512 = r"%(?:zmm|k\d|[xy]mm(?:1[6-9]|[23]\d))"  # compiled only if needed
_TARGET = re.compile(r"((?:[^\W\d]|[.$])[\w.$]*)(@PLT|@plt)?")

KNOWN: dict[str, Insn] = {}  # by line


def number(text: str) -> int | None:
    try:
        return int(text, 0)
    except ValueError:
        return None


def parse(line: str) -> Insn:
    insn = KNOWN.get(line)
    if insn is None:
        insn = KNOWN[line] = _parse(line)
    return insn


def _parse(line: str) -> Insn:
    words = line.replace(";", " ").split()
    first = words[0]
    prefixes: tuple[str, ...] = ()
    while len(words) > 1 and (words[0] in isa.PREFIXES or words[0] in isa.IGNORED_PREFIXES):
        word = words.pop(0)
        prefixes += (word,) if word in isa.PREFIXES else ()
    mnemonic = words[0].lower()
    op = _allowed_operation(mnemonic)
    rest = "".join(words[1:])
    texts = _OPERAND.findall(rest) if "(" in rest else rest.split(",") if rest else []
    if op[0] in "vk" and re.search(_AVX512, rest):
        raise Unsupported("the sandbox policy forbids AVX-512; the limit is -march=x86-64-v3")

    if op in isa.TRANSFERS:
        insn = build(op, _transfer_operands(op, texts))
        if insn.target and first != op:
            return insn  # without the prefix or suffix that the line has
    elif op in isa.TRAPS:
        insn = build(op, ())
    elif op in isa.MASKED_STORES or (op in isa.STRINGS and "%xmm" not in rest):
        insn = build(mnemonic, _string_operands(op, texts), prefixes)
    else:
        insn = build(mnemonic, tuple(map(_explicit_operand, texts)), prefixes)
        if insn.kind in (PUSH, POP):
            _check_stack_operation(insn)
    insn.source = line
    return insn


@functools.cache
def _allowed_operation(mnemonic: str) -> str:
    op = operation(mnemonic)
    if op in isa.FORBIDDEN or op.startswith(isa.FORBIDDEN_STEMS):
        raise Unsupported(f"the sandbox policy forbids {mnemonic}")
    if not op.isalnum() or op in isa.SEGMENTS or op.startswith(("addr", "data", "rex")):
        raise Unsupported(f"the prefix or statement {mnemonic} cannot be instrumented")
    return op


def _transfer_operands(op: str, texts: list[str]) -> tuple[Operand, ...]:
    if op == "ret":
        if texts:
            raise Unsupported("a ret that pops arguments cannot be instrumented")
        return ()
    if len(texts) != 1:
        raise Unsupported(f"{op} takes one operand")
    if texts[0][0] in "*%" and op in ("jmp", "call"):
        text = texts[0].lstrip("*")
        operand = _explicit_operand(text)
        is_pointer = isinstance(operand, Register) and operand.width == 64 and operand.number != SP
        if not is_pointer and not isinstance(operand, Memory):
            raise Unsupported(f"cannot {op} through {text}")
        return (operand,)
    match = _TARGET.fullmatch(texts[0].removeprefix("(").removesuffix(")"))
    if not match or match[1] == ".":
        raise Unsupported("instrumenting moves code, so a branch must name a label")
    return (Destination(match[1], through_plt=bool(match[2])),)


def _string_operands(op: str, texts: list[str]) -> tuple[Operand, ...]:
    if op == "movs" and texts and "(%rdi)" not in texts[-1]:
        raise Unsupported("write movs with its size suffixes")
    if any(mark in text for text in texts for mark in ("%fs", "%gs", "(%e")):
        raise Unsupported("a string instruction must use plain (%rsi) and (%rdi)")
    return tuple(map(_operand, texts))


def _check_stack_operation(insn: Insn) -> None:
    first = insn.operands[0] if insn.operands else None
    if insn.mnemonic[-1] == "w" or (isinstance(first, Register) and first.width not in (0, 64)):
        raise Unsupported("only 64-bit values can be pushed and popped")
    if insn.kind == POP and insn.memory and insn.memory.registers & 1 << SP:
        raise Unsupported("a pop into the stack cannot be instrumented")


@functools.cache
def _explicit_operand(text: str) -> Operand:
    operand = _operand(text)
    if isinstance(operand, Register):
        if operand.name in isa.SEGMENTS or (not operand.width and operand.name.lower() in GENERAL):
            raise Unsupported(f"the operand {text} cannot be instrumented")
    elif isinstance(operand, Memory):
        if "." in operand.displacement.symbols:
            raise Unsupported("instrumenting moves code, so an address must name a label")
        if operand.base == RIP and operand.offset is not None:
            raise Unsupported(
                "instrumenting moves code, so a %rip-relative address must name a label"
            )
        if operand.segment not in (None, "fs"):
            raise Unsupported(f"%{operand.segment} is not for programs to use in the sandbox")
    return operand


def _operand(text: str) -> Operand:
    if not text:
        raise Unsupported("an operand is missing")
    if text[0] == "$":
        return Immediate(_expression(text[1:]))
    if text[0] == "%" and ":" not in text:
        return register(text[1:])
    match = _ADDRESS.fullmatch(text)
    assert match
    segment, displacement, base, index, scale = match.groups()
    if "%" in displacement:
        raise Unsupported(f"cannot read the operand {text}")
    return Memory(
        RIP if base == "%rip" else _address_register(base),
        _expression(displacement),
        _address_register(index),
        int(scale or 1),
        segment,
    )


def _address_register(text: str | None) -> int | None:
    if text is None:
        return None
    found = GENERAL.get(text[1:])
    if not found or found.width != 64:
        raise Unsupported(f"{text} in an address cannot be sandboxed; use a 64-bit register")
    return found.number


@functools.cache
def _expression(text: str) -> Expression:
    if not text:
        return ZERO
    value = number(text)
    if value is not None:
        return Expression("", value, source=text)
    term, addend = text, 0
    first, plus, second = text.partition("+")
    if not plus:
        first, minus, second = text.partition("-")
        if minus and (value := number(second)) is not None:
            term, addend = first, -value
    elif (value := number(first)) is not None:
        term, addend = second, value
    elif (value := number(second)) is not None:
        term, addend = first, value
    relocation = "".join(re.findall(r"@(\w*)", text)) if "@" in text else ""
    return Expression(term or text, addend, tuple(SYMBOL.findall(text)), relocation, text)
