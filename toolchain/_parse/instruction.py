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
from occlum_verify.toolchain._ir.split import POP_CONTROL, READ_CONTROL, VAULT_BASE
from occlum_verify.toolchain._parse import outside

SYMBOL = re.compile(r"(?<![\w.$%@])\$?((?:[^\W\d]|\.)[\w.$]*)")
_OPERAND = re.compile(r"(?:[^,(]+|\([^)]*\)?)+")
_ADDRESS = re.compile(r"(?:%(\w\w):)?(.*?)(?:\((%\w+)?(?:,(%\w+)(?:,([1248]))?)?\))?")
# These three are compiled only if needed.
_AVX512 = r"%(?:zmm|k\d|[xy]mm(?:1[6-9]|[23]\d))|\{"
_VECTOR_INDEX = r",%([xy]mm\d+)(?:,([1248]))?\)$"
_ARITHMETIC = r"(?:0[xX][0-9a-fA-F]+|\d|[-+() ]|\*(?!\*)){1,200}"
_TARGET = re.compile(r"((?:[^\W\d]|[.$])[\w.$]*)(@PLT|@plt)?")

UNKNOWN = "(unknown)"  # in the place of a mnemonic, for bytes that cannot be decoded
KNOWN: dict[str, Insn] = {}  # by line
DOUBTFUL: dict[Insn, str] = {}  # those that may be outside the policy: a form, or "" if they are


def number(text: str) -> int | None:
    try:
        return int(text, 0)
    except ValueError:
        return None


def arithmetic(text: str) -> int | None:
    """The value of a sum of products of numbers. gas ranks its other operators in its own way."""
    if (value := number(text)) is not None or not re.fullmatch(_ARITHMETIC, text):
        return value
    import ast

    def evaluated(node: ast.expr) -> int:
        if isinstance(node, ast.UnaryOp):
            return evaluated(node.operand) * (-1 if isinstance(node.op, ast.USub) else 1)
        if isinstance(node, ast.BinOp):
            left, right = evaluated(node.left), evaluated(node.right)
            if isinstance(node.op, ast.Mult):
                return left * right
            return left + right if isinstance(node.op, ast.Add) else left - right
        return int(ast.unparse(node))

    try:
        return evaluated(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError):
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
    while len(words) > 1 and (
        words[0] in isa.PREFIXES or words[0] in isa.IGNORED_PREFIXES or words[0][0] == "{"
    ):
        word = words.pop(0)
        prefixes += (word,) if word in isa.PREFIXES else ()
    mnemonic = words[0].lower()
    op = _allowed_operation(mnemonic)
    rest = "".join(words[1:])
    texts = _OPERAND.findall(rest) if "(" in rest else rest.split(",") if rest else []
    if (op[0] in "vk" and re.search(_AVX512, rest)) or first in ("{evex}", UNKNOWN):
        insn = build("ud2", ())
        DOUBTFUL[insn] = ""
    elif op in isa.GATHERS:
        insn = build(op, _gather_operands(texts))
    elif op in isa.TRANSFERS:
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
        elif _is_doubtful(op):
            DOUBTFUL[insn] = outside.form([*prefixes, mnemonic], texts)
    insn.source = line
    return insn


@functools.cache
def _allowed_operation(mnemonic: str) -> str:
    op = operation(mnemonic)
    if op in isa.FORBIDDEN:
        raise Unsupported(f"the sandbox policy forbids {mnemonic}")
    is_name = op.replace("-", "").isalnum() or op == UNKNOWN
    if not is_name or op in isa.SEGMENTS or op.startswith(("addr", "data", "rex")):
        raise Unsupported(f"the prefix or statement {mnemonic} cannot be instrumented")
    return op


@functools.cache
def _is_doubtful(op: str) -> bool:
    is_known = op in isa.SUFFIXED and op[0] != "v"
    return not (is_known or op in (READ_CONTROL, POP_CONTROL) or outside.is_surely_allowed(op))


def _gather_operands(texts: list[str]) -> tuple[Operand, ...]:
    """The mask, the vector of indices, the address without it, and the destination."""
    match = re.search(_VECTOR_INDEX, texts[1]) if len(texts) == 3 else None
    if not match:
        raise Unsupported("a gather takes a mask, an address with a vector index, and a register")
    start = _explicit_operand((texts[1][: match.start()] + ")").removesuffix("()") or "0")
    if not isinstance(start, Memory) or start.segment or start.base == RIP:
        raise Unsupported(f"cannot read the operand {texts[1]}")
    memory = Memory(start.base, start.displacement, None, int(match[2] or 1))
    return _operand(texts[0]), register(match[1]), memory, _operand(texts[2])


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
        is_vault = (operand.segment, operand.offset) == ("gs", VAULT_BASE.offset)
        if operand.segment not in (None, "fs") and (operand.registers or not is_vault):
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
    if value is None and text[0] != "." and not SYMBOL.search(text):
        value = arithmetic(text)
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
