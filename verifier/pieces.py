"""The table of pieces, which lets one approval stand for every layout of the code."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, pairwise

from occlum_verify.disasm.policy import BRANCH_FIELD, MAGIC, STUB_SIZE
from occlum_verify.disasm.program import Program
from occlum_verify.disasm.registers import RIP
from occlum_verify.disasm.shapes import Shape


def check_pieces(program: Program, table: memoryview) -> None:
    """Adds the table's faults to those of a program that has passed stages 1 to 3."""
    words = table[: len(table) & -4].cast("I")
    if len(words) < 4 or words[0] != 1 or len(table) != 4 * (3 + words[1] + words[2]):
        return program.faults.add("piece-table", None, "the last segment is no table of version 1")
    starts, listed = words[3 : 3 + words[1]], words[3 + words[1] :]
    if not starts or starts[0] or any(a >= b for a, b in pairwise(chain(starts, [program.size]))):
        return program.faults.add("piece-table", None, "the starts of the pieces are not in order")
    given = iter(listed)
    for at, field in fields(program, starts):
        if next(given, None) != field:
            return _fault(program, "piece-table", at, "this field is not the next in the table")
    if next(given, None) is not None:
        program.faults.add("piece-table", None, "the table lists more fields than the code has")


def fields(program: Program, starts: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Each instruction that needs a field, and that field. What cannot move gets a fault."""
    is_relative = cache(lambda shape: any(o.base == RIP for o in shape.instruction.operands))
    pieces, start, end = pairwise(chain(starts, [program.size])), 0, 0
    for at, shape in instructions(program):
        while at >= end:
            start, end = next(pieces)
        after = at + shape.length
        if after + (shape.falls_through or shape.makes_return_site) > end:
            _fault(program, "piece-boundary", at, "a piece ends in this, or where it goes on")
        if program.is_label(at):
            crowded = program.code.find(MAGIC, after, at + STUB_SIZE + len(MAGIC) - 1) >= 0
            if crowded or at + STUB_SIZE > program.size:
                _fault(program, "label-spacing", at, "there is no room for a jump after this label")
        elif is_relative(shape):
            yield at, after - shape.immediate_size - 4
        elif shape.direct and not start <= shape.target(program.code, at) < end:
            if shape.immediate_size == 4:
                yield at, after - 4 | BRANCH_FIELD
            else:
                _fault(program, "piece-boundary", at, "this short branch leaves its piece")


def instructions(program: Program) -> Iterator[tuple[int, Shape]]:
    """All that is reachable, in order. Each part of a guard is one here."""
    at = program.next_block(0)
    while at < program.size:
        if shape := program.shape_at(at):
            yield at, shape
        at = at + shape.length if shape else program.next_block(at + 1)


def _fault(program: Program, rule: str, at: int, message: str) -> None:
    program.faults.add(rule, program.address + at, message)
