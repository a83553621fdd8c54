"""Starts each block that an indirect transfer may reach with the policy's label.

Needs: `Block.labelled` is final, and nothing more is put at the start of a block.
Gives: the label, after any unwind and line information, so that those cover it too.
"""

from occlum_verify.toolchain._ir.directives import takes_no_room
from occlum_verify.toolchain._ir.guards import LABEL
from occlum_verify.toolchain._ir.insn import NOTES, Insn
from occlum_verify.toolchain._ir.unit import Program


def run(program: Program) -> None:
    for unit in program.units:
        for block in unit.blocks:
            if block.labelled:
                block.body.insert(1 if block.body and _only_describes(block.body[0]) else 0, LABEL)


def _only_describes(item: Insn) -> bool:
    return item.kind == NOTES and all(
        not isinstance(note, Insn) and takes_no_room(note) for note in item.code
    )
