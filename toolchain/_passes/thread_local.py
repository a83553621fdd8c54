"""Makes accesses relative to %fs go through a register, where the policy asks for that.

Needs: nothing.
Gives: an access through %fs has no register and a small constant offset, and is no bit test by a
register. No operand with %fs holds the label's magic. An imported offset is read from the GOT.
"""

from occlum_verify.toolchain._analysis.liveness import borrow_beside
from occlum_verify.toolchain._ir.guards import may_hold_magic
from occlum_verify.toolchain._ir.insn import Insn, Unsupported, make
from occlum_verify.toolchain._ir.isa import RIP
from occlum_verify.toolchain._ir.operands import (
    BY_WIDTH,
    R64,
    Expression,
    Immediate,
    Memory,
    Register,
    relative,
)
from occlum_verify.toolchain._ir.unit import Block, Program
from occlum_verify.toolchain._source import IMPORTED_OFFSET

_REACH = 2048
_THREAD_POINTER = Memory(None, 0, segment="fs")


def run(program: Program) -> None:
    for unit in program.units:
        unit.replace(_imported_offset, _through_got)
        unit.replace(_needs_register, _through_register)


def _imported_offset(insn: Insn) -> tuple[Memory | Immediate, Expression] | None:
    for each in insn.operands:
        if isinstance(each, Memory) and each.displacement.relocation == IMPORTED_OFFSET:
            return each, each.displacement
        if isinstance(each, Immediate) and each.expression.relocation == IMPORTED_OFFSET:
            return each, each.expression
    return None


def _through_got(block: Block, position: int) -> list[Insn]:
    insn = block.body[position]
    found = _imported_offset(insn)
    assert found
    operand, offset = found
    name = offset.term.removesuffix(f"@{IMPORTED_OFFSET}")
    if offset.symbols != (name,):
        raise Unsupported("this offset of a module's thread-local variable must come from the GOT")
    (base,), before, after = borrow_beside(block, position, 1)
    code = [*before, make("mov", relative(name, "gottpoff"), R64[base])]
    if isinstance(operand, Memory):
        if operand.base is not None:
            code.append(make("lea", Memory(operand.base, 0, base), R64[base]))
        new = Memory(base, offset.addend, operand.index, operand.scale, operand.segment)
        return [*code, insn.with_operand(operand, new), *after]
    last = insn.operands[-1]
    code.append(make("lea", Memory(base, offset.addend), R64[base]))
    whole = BY_WIDTH[last.width if isinstance(last, Register) else 64][base]
    return [*code, insn.with_operand(operand, whole), *after]


def _needs_register(insn: Insn) -> bool:
    memory = insn.memory
    if not memory or memory.segment != "fs":
        return False
    if insn.is_bit_string or may_hold_magic(memory.offset):
        return True
    bare = memory.base is None and memory.index is None
    return bool(insn.size) and (not bare or memory.offset is None or abs(memory.offset) > _REACH)


def _through_register(block: Block, position: int) -> list[Insn]:
    insn = block.body[position]
    memory = insn.memory
    assert memory
    if may_hold_magic(memory.offset):
        raise Unsupported("this thread-local offset holds the label's magic bytes")
    (base,), before, after = borrow_beside(block, position, 1)
    code = [*before, make("mov", _THREAD_POINTER, R64[base])]
    if memory.base not in (None, RIP):
        code.append(make("lea", Memory(memory.base, 0, base), R64[base]))
    plain = Memory(base, memory.displacement, memory.index, memory.scale)
    return [*code, insn.with_operand(memory, plain), *after]
