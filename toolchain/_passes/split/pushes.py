"""Turns `push` and `pop` into moves that keep the flags, and lets gcc unwind the control stack.

Needs: no `leave`, `pushf` or `pop %rsp`.
Gives: only a call or a return uses %rsp without naming it. A use of the control stack is
a sequence.
"""

from occlum_verify.toolchain._analysis.liveness import live, move_stack, with_scratch
from occlum_verify.toolchain._ir.insn import POP, PUSH, Insn, NeedsPolicy1, make
from occlum_verify.toolchain._ir.isa import FLAGS, SP
from occlum_verify.toolchain._ir.operands import R32, R64, Immediate, Memory, Register
from occlum_verify.toolchain._ir.split import CONTROL_BASE, POP_CONTROL, READ_CONTROL
from occlum_verify.toolchain._ir.unit import Block, Program

_TOP, _BELOW = Memory(SP), Memory(SP, -8)


def run(program: Program) -> None:
    for unit in program.units:
        unit.replace(lambda insn: insn.kind in (PUSH, POP), _moves)
        unit.replace(lambda insn: insn.op in (READ_CONTROL, POP_CONTROL), _control)


def _moves(block: Block, position: int) -> list[Insn]:
    insn = block.body[position]
    operand = insn.operands[0]
    source, destination = (operand, _BELOW) if insn.kind == PUSH else (_TOP, operand)

    def through(scratch: int) -> list[Insn]:
        return [make("movq", source, R64[scratch]), make("movq", R64[scratch], destination)]

    if insn.memory:
        code = with_scratch(block, position, insn.reads, through)
    else:
        code = [make("movq", source, destination)]
    return [*code, move_stack(-8 if insn.kind == PUSH else 8)]


def _control(block: Block, position: int) -> list[Insn]:
    insn = block.body[position]
    operand = insn.operands[0] if len(insn.operands) == 1 else None
    if not isinstance(operand, Register) or operand.width != 64:
        raise NeedsPolicy1(f"{insn.op} takes one 64-bit register")
    if insn.op == READ_CONTROL:
        return [insn.done_by(make("mov", R32[SP], R32[operand.number]))]
    if live(block, position + 1, FLAGS):
        raise NeedsPolicy1("the flags are in use while this unwinds the stack")

    def unwind(scratch: int) -> list[Insn]:
        steps = (
            make("lea", Memory(SP, 0, operand.number, 8), R32[scratch]),
            make("and", Immediate(-8), R32[scratch]),
            make("add", CONTROL_BASE, R64[scratch]),
            make("mov", R64[scratch], R64[SP]),
        )
        return [make("mov", operand, R64[scratch]).done_by(*steps)]

    return with_scratch(block, position, insn.reads, unwind)
