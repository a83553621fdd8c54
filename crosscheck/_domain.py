"""The program as a loader would place it, and the policy's terms as symbolic conditions."""

import re
import struct
from functools import lru_cache

from occlum_verify.crosscheck._libraries import Expression, claripy
from occlum_verify.crosscheck._sites import return_sites

GUARD = PAGE = 4096
STACK_SLACK = 1024
MAGIC = b"\x0f\x1f\x84\x1b"
WINDOW, WINDOW_SIZE = 0x7000_0000_0000, 1 << 32
BASE_PAGE = WINDOW + 0x10000
BIAS = WINDOW + 0x100000
CONTROL = 0x7100_0000_0000  # policy 2's control area, which is as large as the window
VAULT = 0x7200_0000_0000  # and so is this
LABEL_VALUE = int.from_bytes(MAGIC + b"\x01\x00\x00\x00", "little")  # what `bnd1` holds
END = "end"  # the name of the symbol for where an mpx region ends

_PT_LOAD, _PT_NOTE = 1, 4


@lru_cache(4096)
def word(value: int) -> Expression:
    return claripy.BVV(value % (1 << 64), 64)


def symbol(name: str, bits: int = 64) -> Expression:
    return claripy.BVS(name, bits, explicit_name=True)


def number(value: Expression) -> int | None:
    """The value, if it is a constant."""
    return int(value.args[0]) if value.op == "BVV" else None


class Domain:
    """For a file that passes stage 0."""

    def __init__(self, data: bytes) -> None:
        table, count = struct.unpack_from("<Q16xH", data, 32)
        headers = list(struct.iter_unpack("<I4xQQ8xQQQ", data[table : table + 56 * count]))
        code, *rest = (header[1:5] for header in headers if header[0] == _PT_LOAD)
        self.code = data[code[0] : code[0] + code[2]]
        self.start: int = BIAS + code[1]
        self.labels = {self.start + found.start() for found in re.finditer(MAGIC, self.code)}
        version, profile, *more = _note(data, headers)
        self.has_vault = more in ([1], [3])
        self.gs = profile == 2
        self.split = version == 2  # return addresses have a stack of their own
        self.stack = "r15" if self.split else "rsp"  # what points into the region at a label
        sites = return_sites(self.code, self.start, self.labels) if self.split else ()
        self.roots = self.labels.union(filter(self.holds_code, sites))  # each has a label's state
        self.constants: dict[int | None, int] = {}  # the words of the base page, by address
        if self.split:
            self.constants[BASE_PAGE + 8] = CONTROL
        if self.has_vault:
            self.constants[BASE_PAGE + 16] = VAULT
        if self.gs:
            self.constants[BASE_PAGE] = WINDOW
            self.first, self.least_last = WINDOW, WINDOW + WINDOW_SIZE - 1
            self.last = word(self.least_last)
        else:  # the loader extends D by as many pages of heap and stack as it likes
            self.first = BIAS + rest[0][1] // PAGE * PAGE
            self.least_last = BIAS + max(rest[-1][1] + rest[-1][3] - 1, rest[0][1]) | PAGE - 1
            self.last = word(self.least_last) + claripy.ZeroExt(44, symbol(END, 20)) * PAGE

    def holds_code(self, address: int) -> bool:
        return 0 <= address - self.start < len(self.code)

    def in_code(self, address: Expression) -> Expression:
        return claripy.ULT(address - self.start, word(len(self.code)))

    def within(self, address: Expression, size: int, margin: int = 0) -> Expression:
        """All `size` bytes lie in the region, or at most `margin` bytes outside it."""
        above = claripy.UGE(address, word(self.first - margin))
        return claripy.And(above, claripy.ULE(address, self.last + word(margin + 1 - size)))


def in_control(address: Expression, margin: int = 0) -> Expression:
    """All 8 bytes lie in the control area, or at most `margin` bytes outside it."""
    return claripy.ULE(address - word(CONTROL - margin), word(WINDOW_SIZE + 2 * margin - 8))


def in_vault(address: Expression) -> Expression:
    return claripy.ULT(address - word(VAULT), word(WINDOW_SIZE))


def is_control(value: Expression) -> Expression:
    """It is 8-aligned, and in the control area or at its end."""
    return claripy.And(claripy.ULE(value - word(CONTROL), word(WINDOW_SIZE)), value[2:0] == 0)


def _note(data: bytes, headers: list[tuple[int, ...]]) -> tuple[int, ...]:
    """The policy's version, the profile, and any further word."""
    for kind, offset, _, size, _, alignment in headers:
        unit = 8 if alignment == 8 else 4
        notes, at = data[offset : offset + size] if kind == _PT_NOTE else b"", 0
        while at < len(notes):
            name_size, body_size, note_type = struct.unpack_from("<III", notes, at)
            body = (at + 12 + name_size + unit - 1) & -unit
            if note_type == 1 and notes[at + 12 : at + 12 + name_size] == b"Occlum\0":
                return struct.unpack_from(f"<{body_size // 4}I", notes, body)
            at = (body + body_size + unit - 1) & -unit
    raise ValueError("the cross-check finds no Occlum note in this file")
