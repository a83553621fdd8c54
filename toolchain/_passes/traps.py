"""Places a `ud2` where failed guards can jump to it, and where code would run off its end.

Needs: every guard of an indirect transfer.
Gives: the label that TO_TRAP names, in `Block.after` of the next block that falls into no other.
"""

from occlum_verify.toolchain._ir.guards import TO_TRAP, TRAP_LABEL
from occlum_verify.toolchain._ir.insn import CALL, make
from occlum_verify.toolchain._ir.unit import Program


def run(program: Program) -> None:
    trap = make("ud2").done_by(TRAP_LABEL, make("ud2"))
    for unit in program.units:
        guards = {each for each in unit.instructions() if each.kind > CALL and TO_TRAP in each.code}
        needed = False
        for block in unit.blocks:
            needed = needed or not guards.isdisjoint(block.body)
            if not block.next or not block.falls:
                if needed or block.falls:
                    block.after.append(trap)
                needed = False
