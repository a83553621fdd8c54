"""Gives a sectionless ELF file a section table, which may say anything."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

PROGBITS, SYMTAB, STRTAB, RELA, NOTE, NOBITS = 1, 2, 3, 4, 7, 8
ALLOC, EXECUTE, COMPRESSED = 2, 4, 0x800


class Section(NamedTuple):
    """`offset` and `size` are those of `content` unless given. The first section is number 1."""

    name: str
    type: int
    content: bytes = b""
    flags: int = 0
    address: int = 0
    offset: int | None = None
    size: int | None = None
    link: int = 0
    entry_size: int = 0


def symbol(name_at: int, address: int, size: int) -> bytes:
    """A global function."""
    return struct.pack("<IBBHQQ", name_at, 0x12, 0, 1, address, size)


def symbol_table(symbols: bytes, names: bytes) -> list[Section]:
    """To stand first in a table."""
    return [
        Section(".symtab", SYMTAB, bytes(24) + symbols, link=2, entry_size=24),
        Section(".strtab", STRTAB, names),
    ]


def add(file: bytes, table: Sequence[Section]) -> bytes:
    names, name_at = bytearray(1), {}
    for name in dict.fromkeys([*(section.name for section in table), ".shstrtab"]):
        name_at[name] = len(names)
        names += name.encode() + b"\0"
    result, headers = bytearray(file), bytearray(64)
    for section in [*table, Section(".shstrtab", STRTAB, bytes(names))]:
        offset = len(result) if section.offset is None else section.offset
        size = len(section.content) if section.size is None else section.size
        result += section.content
        headers += struct.pack(
            "<IIQQQQIIQQ",
            *(name_at[section.name], section.type, section.flags, section.address),
            *(offset, size, section.link, 0, 1, section.entry_size),
        )
    struct.pack_into("<Q", result, 40, len(result))
    struct.pack_into("<HHH", result, 58, 64, len(table) + 2, len(table) + 1)
    return bytes(result + headers)
