"""Makes accesses relative to %fs go through a register, where the policy asks for that.

Needs: nothing.
Gives: an access through %fs has no register and a small constant offset, and is no bit test by a
register. No operand with %fs holds the label's magic.
"""

from occlum_verify.toolchain._analysis.liveness import borrow_beside
from occlum_verify.toolchain._ir.guards import may_hold_magic
from occlum_verify.toolchain._ir.insn import Insn, Unsupported, make
from occlum_verify.toolchain._ir.isa import RIP
from occlum_verify.toolchain._ir.operands import R64, Memory
from occlum_verify.toolchain._ir.unit import Block, Program

_REACH = 2048
_THREAD_POINTER = Memory(None, 0, segment="fs")


def run(program: Program) -> None:
    for unit in program.units:
        unit.replace(_needs_register, _through_register)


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
