"""Drops gcc's padding before jump targets, except before tight loops. That pays for some labels.

Needs: nothing.
Gives: nothing that another pass relies on. Hand-written alignment stays.
"""

from occlum_verify.toolchain._ir.directives import Directive, Note
from occlum_verify.toolchain._ir.insn import BRANCH, CALL, RETURN
from occlum_verify.toolchain._ir.unit import Block, Program, Unit

_JUMP_ALIGNMENTS = (("4", "", "10"), ("3",))
_TIGHT_LOOP = 4  # blocks, with no call and no jump


def run(program: Program) -> None:
    for unit in program.units:
        heads = _tight_loops(unit)
        for block in unit.blocks:
            if block.lead and not block.function.written and block not in heads:
                block.lead = [note for note in block.lead if not _is_padding(note)]


def _is_padding(note: Note) -> bool:
    if not isinstance(note, Directive) or note.name != ".p2align":
        return False
    return not note.written and note.arguments in _JUMP_ALIGNMENTS


def _tight_loops(unit: Unit) -> set[Block]:
    heads = set()
    for place, block in enumerate(unit.blocks):
        if block.last.kind == BRANCH and (head := unit.named.get(block.last.target)):
            recent = unit.blocks[max(0, place + 1 - _TIGHT_LOOP) : place + 1]
            loop = recent[recent.index(head) :] if head in recent else []
            if loop and not any(CALL <= insn.kind <= RETURN for each in loop for insn in each.body):
                heads.add(head)
    return heads
