"""Sends through %gs each memory access that the range analysis cannot prove safe.

Needs: the final calls, jumps and returns, and operands that the policy allows. It does not look
inside a sequence, whose accesses must be those of the instruction that it stands for.
Gives: every access is safe, and %rsp is fit for a label on each way into one. Items keep their
positions. `Block.facts` is set.
"""

import functools

from occlum_verify.toolchain._analysis import facts
from occlum_verify.toolchain._analysis.facts import STACK
from occlum_verify.toolchain._analysis.liveness import RED_ZONE, borrow, live
from occlum_verify.toolchain._analysis.walker import Code, Walk, Walker
from occlum_verify.toolchain._ir.guards import WINDOW_BASE, in_window
from occlum_verify.toolchain._ir.insn import Insn, make
from occlum_verify.toolchain._ir.isa import FLAGS, SP, mask
from occlum_verify.toolchain._ir.operands import R32, R64, Memory
from occlum_verify.toolchain._ir.unit import Program


def run(program: Program) -> None:
    for unit in program.units:
        _Gs(unit).run()


@functools.cache
def _through_gs(insn: Insn) -> Code:
    old = insn.memory
    assert old
    return (insn.with_operand(old, in_window(old.base, old.displacement, old.index, old.scale)),)


class _Gs(Walker):
    def guard(self, walk: Walk, position: int, memory: Memory) -> Code:
        return _through_gs(walk.block.body[position])

    def confine(self, walk: Walk, position: int, register: int) -> Code:
        flags_live = bool(live(walk.block, position, FLAGS))
        # %rsp is never left half made, since a signal's frame goes where it points.
        count = flags_live + (register == SP)
        avoid = (1 << register) & ~STACK
        scratch, before, after = borrow(walk.block, position, count, avoid, through_gs=True)
        work = scratch[0] if register == SP else register
        steps = [make("mov", R32[register], R32[work])]
        if flags_live:
            steps.append(make("mov", WINDOW_BASE, R64[scratch[-1]]))
            steps.append(make("lea", Memory(scratch[-1], 0, work), R64[register]))
        else:
            steps.append(make("add", WINDOW_BASE, R64[work]))
            steps += [make("mov", R64[work], R64[SP])] if register == SP else []
        facts.forget(walk.state, mask(register, *scratch) | (STACK if before else 0))
        walk.state[1 << register] = (0, RED_ZONE + 16 if before and register == SP else 0)
        return (*before, *steps, *after)
