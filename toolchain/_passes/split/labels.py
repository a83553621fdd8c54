"""Marks what an indirect transfer may reach, now that a return needs no label.

Needs: every direct call of setjmp, and no other use of it.
Gives: global functions that need it are `labelled`, and a label follows each such call.
No `ret` has a prefix.
"""

from occlum_verify.toolchain._analysis.calls import public_blocks
from occlum_verify.toolchain._ir.guards import LABEL
from occlum_verify.toolchain._ir.insn import RETURN, Insn, make
from occlum_verify.toolchain._ir.split import RETURNS_TWICE
from occlum_verify.toolchain._ir.unit import Block, Program


def run(program: Program) -> None:
    for block in public_blocks(program.units, program.exported):
        block.labelled = True
    for unit in program.units:
        unit.replace(lambda insn: insn.target in RETURNS_TWICE, _with_label)
        unit.replace(_is_as_read, lambda block, position: [make("ret")])


def _is_as_read(insn: Insn) -> bool:
    return insn.kind == RETURN and bool(insn.source)


def _with_label(block: Block, position: int) -> list[Insn]:
    call = block.body[position]
    return [call.done_by(call, LABEL)]
