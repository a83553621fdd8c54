"""Reads a linked program or patch: its symbols, and which of its functions have a record."""

import struct
from typing import NamedTuple

from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._patches import RECORD, SECTION
from occlum_verify.toolchain._source import LABEL_BYTES

FUNCTION = 2
_SECTION, _FILE = 3, 4
_ABSOLUTE = 0xFFF1
_SYMBOL = struct.Struct("<IBBHQQ")


class File(NamedTuple):
    number: int  # since two may have one name
    name: str


class Symbol(NamedTuple):
    name: str
    kind: int
    address: int
    size: int
    is_defined: bool
    is_weak: bool
    file: File | None  # if it is static


class Linked:
    def __init__(self, data: bytes) -> None:
        self.elf = elf = Elf(data)
        self.symbols = [each for each in _symbols(elf, ".symtab", ".strtab") if each.is_defined]
        self.dynamic = _symbols(elf, ".dynsym", ".dynstr")
        self.build_id = elf.section(".note.gnu.build-id")[16:]
        start = next((at for name, _, at, _ in elf.placed if name == SECTION), 0)
        files = {
            each.address: each.file for each in self.symbols if each.name.endswith(".patchable")
        }
        self.records: dict[int, int] = {}  # each one's index, by its function's address
        self.files: dict[int, File | None] = {}  # likewise
        for index, (entry,) in enumerate(struct.iter_unpack("<4xi8x", elf.section(SECTION))):
            at = start + RECORD * index
            self.records[at + 4 + entry], self.files[at + 4 + entry] = index, files.get(at)

    def is_patchable(self, symbol: Symbol) -> bool:
        return symbol.kind == FUNCTION and symbol.address in self.records and "." not in symbol.name

    def has_label(self, symbol: Symbol) -> bool:
        """The code starts at address 0."""
        return self.elf.sections[".text"][symbol.address :][:4] == LABEL_BYTES[:4]


def _symbols(elf: Elf, table: str, strings: str) -> list[Symbol]:
    """ld puts a file's own symbols after its name, and those that it has hidden after no name."""
    found, file, names = [], None, elf.section(strings)
    for number, fields in enumerate(_SYMBOL.iter_unpack(elf.section(table))):
        start, info, _, section, address, size = fields
        name = names[start : names.index(0, start)].decode(errors="surrogateescape")
        kind, binding = info & 15, info >> 4
        if kind == _FILE:
            file = File(number, name) if name else None
        elif name and kind != _SECTION and section != _ABSOLUTE:
            own = None if binding else file
            found.append(Symbol(name, kind, address, size, bool(section), binding > 1, own))
    return found
