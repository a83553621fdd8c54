"""Cuts linked code into pieces, and writes the table that docs/policy.md describes.

The table must list exactly what the verifier's walk reaches, so that walk is used to write it.
"""

import struct
from bisect import bisect_right

from occlum_verify.disasm.policy import GS_2
from occlum_verify.disasm.program import Program
from occlum_verify.disasm.table import ShapeTable
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._tools import BuildError
from occlum_verify.verifier.pieces import fields, instructions

_VERSION = 1
_SYMBOL = struct.Struct("<IB3xQ8x")
_FUNCTION = 2


def table(code: bytes, with_symbols: Elf) -> list[int]:
    """Its words. Each function is a piece, unless it cannot be parted from the one before it."""
    functions = _functions(with_symbols)
    program = Program(code, 0, ShapeTable(GS_2, lambda _: True))
    candidates = sorted({0, *(at for at in functions if 0 <= at < len(code))})
    starts = _separable(program, candidates)
    found = [field for _, field in fields(program, starts)]
    for fault in program.faults.kept:  # any other is for the verifier to explain
        if fault.rule == "label-spacing":
            start = candidates[bisect_right(candidates, fault.address or 0) - 1]
            raise BuildError(
                f"{functions.get(start, 'the first function')} is sandboxed by hand, and --shuffle "
                "needs 5 bytes after each of its labels before the next, or the end of the code"
            )
    return [_VERSION, len(starts), len(found), *starts, *found]


def _functions(elf: Elf) -> dict[int, str]:
    """Their names, by their distance from the start of the code."""
    base = next(address for name, _, address, _ in elf.placed if name == ".text")
    names = elf.section(".strtab")
    return {
        address - base: names[name : names.index(0, name)].decode(errors="surrogateescape")
        for name, info, address in _SYMBOL.iter_unpack(elf.section(".symtab"))
        if info & 15 == _FUNCTION
    }


def _separable(program: Program, starts: list[int]) -> list[int]:
    """Those that no instruction holds, falls into or crosses by a short branch."""
    joined: set[int] = set()
    for at, shape in instructions(program):
        low, high = at, at + shape.length - (not (shape.falls_through or shape.makes_return_site))
        if shape.direct and shape.immediate_size != 4:
            target = shape.target(program.code, at)
            low, high = min(low, max(target, 0)), max(high, target)
        joined.update(starts[bisect_right(starts, low) : bisect_right(starts, high)])
    return [each for each in starts if each not in joined]
