"""Finishes the routines that keep their stack in %rsp.

Needs: `Block.unsplit` and its bias. Outside sequences, %rsp is only stepped, or is a base.
Gives: in such a routine %rsp does not move, and each `ret` first restores a label's state.
"""

from occlum_verify.toolchain._ir.insn import RETURN, Insn, make
from occlum_verify.toolchain._ir.isa import R11, SP
from occlum_verify.toolchain._ir.operands import R32, R64, Immediate, Memory
from occlum_verify.toolchain._ir.split import CONTROL_BASE, DATA_STACK
from occlum_verify.toolchain._ir.unit import Block, Program


def run(program: Program) -> None:
    for unit in program.units:
        for block in unit.blocks:
            if block.unsplit > 0:
                block.body = _rebased(block)


def _rebased(block: Block) -> list[Insn]:
    body, bias = [], block.bias
    for insn in block.body:
        memory = insn.memory
        if insn.stack_step is not None:
            bias += insn.stack_step
        elif insn.kind == RETURN:
            body.append(insn.done_by(*_leave(block.unsplit), insn))
        elif memory and memory.base == SP:
            moved = Memory(SP, memory.displacement.plus(bias), memory.index, memory.scale)
            body.append(insn.with_operand(memory, moved))
        else:
            body.append(insn)
    return body


def _leave(size: int) -> list[Insn]:
    """%r15 is the data stack again before %rsp stops being it, so a signal always finds one."""
    return [
        make("lea", Memory(SP, size + 8), R64[DATA_STACK]),
        make("mov", Memory(DATA_STACK, -8), R32[R11]),
        make("and", Immediate(-8), R32[R11]),
        make("add", CONTROL_BASE, R64[R11]),
        make("mov", R64[R11], R64[SP]),
    ]
