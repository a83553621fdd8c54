"""Names for code addresses: functions, and the object files that they came from."""

import bisect
import re
import struct
from itertools import islice
from typing import NamedTuple

from occlum_verify.explain._sections import (
    SHT_DYNSYM,
    SHT_SYMTAB,
    Sections,
    as_text,
    text_at,
)

_SYMBOL = struct.Struct("<IBBHQQ")
_CODE_KINDS = (0, 2)  # STT_NOTYPE and STT_FUNC
_STT_FILE, _SHN_ABS = 4, 0xFFF1
_MAX_SYMBOLS = 500_000

# occlum-cc lists the code of objects that it did not compile, one "START END NAME" a line.
_FOREIGN_SECTION = ".occlum.foreign"
_FOREIGN_LINE = re.compile(rb"^([0-9a-f]{1,16}) ([0-9a-f]{1,16}) (.{1,4096})$", re.MULTILINE)


class Symbol(NamedTuple):
    name: str
    start: int
    end: int
    sized: bool  # a function with a size, as compilers write them, and not a bare assembly label
    file: str | None  # the symbol table names the file of local symbols only


class Symbols:
    """The symbols that lie in the code, from `start` up to `end`."""

    def __init__(self, sections: Sections, start: int, end: int) -> None:
        self._start, self._end = start, end
        tables = [each for each in sections.headers if each.type == SHT_SYMTAB]
        tables += [each for each in sections.headers if each.type == SHT_DYNSYM]
        table = self._names = b""
        if tables and tables[0].link < len(sections.headers):
            table = sections.contents(tables[0])
            self._names = sections.contents(sections.headers[tables[0].link])
        usable = min(len(table) // _SYMBOL.size, _MAX_SYMBOLS) * _SYMBOL.size

        entries = []
        file = 0
        for name, info, _, section, value, size in _SYMBOL.iter_unpack(table[:usable]):
            kind, local = info & 15, info < 16
            if kind == _STT_FILE:
                file = name
            elif kind in _CODE_KINDS and name and 0 < section < _SHN_ABS and start <= value < end:
                entries.append((value, size == 0, local, size, name, file if local else 0))
        # At one address a sized, global symbol wins. A label inside a function does not count.
        self._entries: list[tuple[int, int, int, int]] = []
        self._every_name = [(name, value) for value, _, _, _, name, _ in entries]
        covered = start
        for value, _, _, size, name, file in sorted(entries):
            if value >= covered:
                self._entries.append((value, size, name, file))
                covered = value + max(size, 1)
        self._starts = [entry[0] for entry in self._entries]

        lines = islice(_FOREIGN_LINE.finditer(sections.named(_FOREIGN_SECTION)), 100_000)
        self._foreign = sorted((int(m[1], 16), int(m[2], 16), as_text(m[3])) for m in lines)

    def at(self, address: int) -> Symbol | None:
        index = bisect.bisect_right(self._starts, address) - 1
        symbol = self._symbol(index) if index >= 0 else None
        return symbol if symbol and symbol.name and address < symbol.end else None

    def names(self) -> list[tuple[str, int]]:
        """Every name and its address, aliases and inner labels too."""
        return [(text_at(self._names, name), address) for name, address in self._every_name]

    def foreign_object(self, address: int) -> Symbol | None:
        """A code section of an object that occlum-cc only linked. These never overlap."""
        index = bisect.bisect_right(self._foreign, address, key=lambda entry: entry[0]) - 1
        if index < 0:
            return None
        start, end, name = self._foreign[index]
        following = self._foreign[index + 1][0] if index + 1 < len(self._foreign) else end
        start, end = max(start, self._start), min(end, following, self._end)
        return Symbol(name, start, end, True, name) if start <= address < end else None

    def _symbol(self, index: int) -> Symbol:
        start, size, name, file = self._entries[index]
        following = self._starts[index + 1] if index + 1 < len(self._starts) else self._end
        end = min(start + size, self._end) if size else following
        file_name = text_at(self._names, file) if file else None
        return Symbol(text_at(self._names, name), start, end, size > 0, file_name or None)
