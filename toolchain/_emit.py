"""Spells a `Unit` in AT&T syntax. What no pass has changed is written as it was read."""

from occlum_verify.toolchain._ir.directives import Case, Directive, Label, Note, Position
from occlum_verify.toolchain._ir.insn import INDIRECT_CALL, INDIRECT_JUMP, NOTES, Insn
from occlum_verify.toolchain._ir.isa import RIP
from occlum_verify.toolchain._ir.operands import (
    BY_WIDTH,
    Expression,
    Immediate,
    Memory,
    Operand,
    Register,
)
from occlum_verify.toolchain._ir.unit import Unit


class _Lines(dict[Insn, str]):
    def __missing__(self, insn: Insn) -> str:
        if insn.source:
            line = insn.source
        elif insn.parts is None:
            line = "\t" + _instruction(insn)
        else:
            parts = [self[each] if isinstance(each, Insn) else _note(each) for each in insn.parts]
            if insn.kind == NOTES:
                line = "\n".join(parts)
            else:
                line = "\t" + "; ".join([each.lstrip() for each in parts]).replace(":; ", ": ")
        self[insn] = line
        return line


def emit(unit: Unit) -> str:
    line = _Lines().__getitem__
    out: list[str] = []
    for block in unit.blocks:
        if block.lead:
            out += map(_note, block.lead)
        if block.name:
            out.append(block.name + ":")
        out += map(line, block.body)
        if block.after:
            out += map(line, block.after)
    return "\n".join([*out, *map(_note, unit.tail), ""])


def _note(note: Note) -> str:
    if isinstance(note, Directive):
        return note.source or f"\t{note.name} {','.join(map(str, note.arguments))}".rstrip()
    if isinstance(note, Label):
        return note.name + ":"
    if isinstance(note, Position):
        return f'# {note.line} "{note.file}"'
    if isinstance(note, Case):
        return f"\t{note.directive}\t{note.label}-{note.table}"
    return "\n".join(note.lines)


def _instruction(insn: Insn) -> str:
    star = "*" if insn.kind in (INDIRECT_CALL, INDIRECT_JUMP) else ""
    operands = star + ",".join(map(_operand, insn.operands))
    text = " ".join([*insn.prefixes, insn.mnemonic, operands]).rstrip()
    return f".byte 0x67; {text}" if insn.memory and _needs_byte(insn.memory) else text


def _needs_byte(memory: Memory) -> bool:
    """as refuses @tpoff beside 32-bit registers. The prefix and 64-bit names give the same."""
    return memory.width == 32 and bool(memory.displacement.relocation)


def _operand(operand: Operand) -> str:
    if isinstance(operand, Register):
        return "%" + operand.name
    if isinstance(operand, Memory):
        return _memory(operand)
    if isinstance(operand, Immediate):
        return "$" + _expression(operand.expression)
    name = f"({operand.name})" if operand.name[0] == "$" else operand.name
    return f"{name}@PLT" if operand.through_plt else name


def _memory(memory: Memory) -> str:
    segment = f"%{memory.segment}:" if memory.segment else ""
    displacement = _expression(memory.displacement)
    if memory.base is None and memory.index is None:
        return segment + displacement
    names = BY_WIDTH[64 if _needs_byte(memory) else memory.width]
    base = (
        ""
        if memory.base is None
        else "%rip"
        if memory.base == RIP
        else f"%{names[memory.base].name}"
    )
    index = "" if memory.index is None else f",%{names[memory.index].name},{memory.scale}"
    return f"{segment}{'' if memory.offset == 0 else displacement}({base}{index})"


def _expression(expression: Expression) -> str:
    term, addend = expression.term, expression.addend
    if expression.source:
        return expression.source
    if term:
        return f"{addend}+({term})" if addend else term
    return hex(addend) if addend >= 1 << 16 else str(addend)
