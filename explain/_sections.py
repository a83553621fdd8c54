"""The section table, which no verdict depends on and which may be hostile.

pyelftools has looped and recursed on false section headers, so this reads them with `struct`.
"""

import struct
import zlib
from typing import NamedTuple

SHT_SYMTAB, SHT_NOBITS, SHT_DYNSYM = 2, 8, 11
_SHF_COMPRESSED, _ELFCOMPRESS_ZLIB = 0x800, 1
_HEADER = struct.Struct("<IIQQQQIIQQ")
_COMPRESSION_HEADER = struct.Struct("<IIQQ")

MAX_SECTION = 64 << 20  # bytes, after decompression; a larger section counts as missing
_MAX_RATIO = 64  # far above what real DWARF compresses by
MAX_NAME = 256


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int


class Sections:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.headers: list[Section] = []
        self._by_name: dict[str, Section] = {}
        if len(data) < 64 or not data.startswith(b"\x7fELF\x02\x01"):
            return
        start, entry_size, total, names_index = struct.unpack_from("<Q10xHHH", data, 40)
        table = data[start : start + total * _HEADER.size]
        if start == 0 or entry_size != _HEADER.size or len(table) != total * _HEADER.size:
            return
        self.headers = [Section(*fields) for fields in _HEADER.iter_unpack(table)]
        names = self.contents(self.headers[names_index]) if names_index < total else b""
        for header in self.headers:
            self._by_name.setdefault(text_at(names, header.name), header)

    def named(self, name: str) -> bytes:
        return self.contents(self._by_name[name]) if name in self._by_name else b""

    def contents(self, section: Section) -> bytes:
        """Empty for a section that cannot be read."""
        if section.type == SHT_NOBITS or section.size > MAX_SECTION:
            return b""
        raw = self._data[section.offset : section.offset + section.size]
        if not section.flags & _SHF_COMPRESSED:
            return raw
        try:
            kind, _, size, _ = _COMPRESSION_HEADER.unpack_from(raw)
            if kind != _ELFCOMPRESS_ZLIB or not 0 < size <= min(MAX_SECTION, _MAX_RATIO * len(raw)):
                return b""
            return zlib.decompressobj().decompress(raw[_COMPRESSION_HEADER.size :], size)
        except (struct.error, zlib.error):
            return b""


def text_at(table: bytes, offset: int) -> str:
    return as_text(table[offset : offset + MAX_NAME + 1].partition(b"\0")[0])


def as_text(raw: bytes, limit: int = MAX_NAME) -> str:
    return raw[:limit].decode(errors="backslashreplace") + ("..." if len(raw) > limit else "")
