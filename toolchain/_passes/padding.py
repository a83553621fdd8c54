"""Drops gcc's padding before jump targets, except before tight loops. That pays for some labels.

Policy 2 has fewer labels, and spends the room where it gains most: code that would start near the
end of a cache line moves to the next. That aligns a whole section to a line, so it is not done in
one that holds a single function, nor in libc, whose sections are as small.

Needs: nothing.
Gives: nothing that another pass relies on. Hand-written alignment stays.
"""

from collections import Counter

from occlum_verify.toolchain._ir.directives import Directive, Note
from occlum_verify.toolchain._ir.insn import BRANCH, CALL, RETURN
from occlum_verify.toolchain._ir.unit import Block, Program, Unit
from occlum_verify.toolchain._target import GS_2

_Padding = tuple[str | int, ...]  # the arguments of a .p2align of gcc's
_FUNCTION, _JUMP, _AFTER_JUMP = ("2",), ("4", "", "10"), ("3",)
_TIGHT_LOOP = 4  # blocks, with no call and no jump
_LINE = 6  # 64 bytes
_MOST_FOR_FUNCTION, _MOST_FOR_LOOP, _MOST_FOR_JUMP = 15, 31, 11  # bytes of padding


def run(program: Program) -> None:
    for unit in program.units:
        heads = _tight_loops(unit)
        fallen_into = {block.next for block in unit.blocks if block.falls}
        by_lines = _shared_sections(unit) if program.target is GS_2 and not unit.in_libc else set()
        for block in unit.blocks:
            if not block.lead or block.function.written:
                continue
            if block.section in by_lines:
                most: dict[_Padding, int] = {_FUNCTION: _MOST_FOR_FUNCTION}
                if block in heads or block not in fallen_into:
                    most[_JUMP] = _MOST_FOR_LOOP if block in heads else _MOST_FOR_JUMP
                block.lead = _without_padding(_with_lines(block.lead, most))
            elif block not in heads:
                block.lead = _without_padding(block.lead)


def _with_lines(lead: list[Note], most: dict[_Padding, int]) -> list[Note]:
    """Before each of gcc's paddings that `most` lists, up to that many bytes to reach a line."""
    notes: list[Note] = []
    for note in lead:
        if size := most.get(_padding(note)):
            notes.append(Directive(".p2align", _LINE, "", size))
        notes.append(note)
    return notes


def _without_padding(lead: list[Note]) -> list[Note]:
    return [note for note in lead if _padding(note) not in (_JUMP, _AFTER_JUMP)]


def _padding(note: Note) -> _Padding:
    if isinstance(note, Directive) and note.name == ".p2align" and not note.written:
        return note.arguments
    return ()


def _shared_sections(unit: Unit) -> set[str]:
    functions = Counter(block.section for block in unit.blocks if block.name == block.function.name)
    return {section for section, count in functions.items() if count > 1}


def _tight_loops(unit: Unit) -> set[Block]:
    heads = set()
    for place, block in enumerate(unit.blocks):
        if block.last.kind == BRANCH and (head := unit.named.get(block.last.target)):
            recent = unit.blocks[max(0, place + 1 - _TIGHT_LOOP) : place + 1]
            loop = recent[recent.index(head) :] if head in recent else []
            if loop and not any(CALL <= insn.kind <= RETURN for each in loop for insn in each.body):
                heads.add(head)
    return heads
