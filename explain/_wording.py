"""Registers, addresses and what is known of them, in words."""

from occlum_verify.disasm.accesses import Access
from occlum_verify.disasm.registers import NONE, RIP
from occlum_verify.disasm.shapes import Shape
from occlum_verify.rangeanalysis import intervals
from occlum_verify.rangeanalysis.intervals import Interval

_LEGACY = ("ax", "cx", "dx", "bx", "sp", "bp", "si", "di")


def register(number: int, bits: int = 64) -> str:
    if number == RIP:
        return "%rip"
    if number < len(_LEGACY):
        return ("%r" if bits == 64 else "%e") + _LEGACY[number]
    return f"%r{number}" + ("" if bits == 64 else "d")


def offset_of(access: Access, shape: Shape, code: bytes, at: int) -> int:
    return access.offset + (shape.displacement(code, at) if access.displaced else 0)


def formula(base: int, index: int, scale: int, offset: int = 0) -> str:
    """Such as "%rcx + %rdx*4 + 8"."""
    terms = [] if base == NONE else [register(base)]
    if index != NONE:
        terms.append(register(index) + (f"*{scale}" if scale != 1 else ""))
    return " + ".join(terms) + (f" {'-' if offset < 0 else '+'} {abs(offset)}" if offset else "")


def operand(base: int, index: int, scale: int, offset: int, bits: int = 64) -> str:
    """The same in AT&T syntax, such as "8(%rcx,%rdx,4)"."""
    if base == NONE and scale in (3, 5, 9):  # the analysis' spelling of one register used twice
        base, scale = index, scale - 1
    if index != NONE and register(index) == "%rsp":  # which can only be a base
        base, index = index, base
    inner = "" if base == NONE else register(base, bits)
    inner += "" if index == NONE else f",{register(index, bits)},{scale}"
    return f"{offset or ''}({inner})"


def near(value: Interval) -> str:
    """In the policy's notation."""
    if not intervals.known(value):
        return "unknown"
    lo, hi = value
    # The analysis knows the window base as far below the window's last byte; that is just noise.
    return f"near({lo}, {lo if hi < -(1 << 31) else hi})"


def number(value: Interval) -> str:
    if not intervals.known(value):
        return "unknown"
    return f"the number {value[0]}" if value[0] == value[1] else f"a number in {list(value)}"


def whereabouts(value: Interval) -> str:
    """A predicate, such as "is in the region"."""
    if not intervals.known(value):
        return "may be any address"
    lo, hi = value
    sides = [f"{-lo:,} bytes below"] if lo < 0 else []
    sides += [f"{hi:,} bytes above"] if hi > 0 else []
    return f"may lie {' or '.join(sides)} the region" if sides else "is in the region"
