"""Just enough of ELF and ar to find a section or the symbols' names, with no slow import."""

import os
import struct

from occlum_verify.toolchain._source import MADE_BY

_SECTION = struct.Struct("<IIQQQQII16x")
_SYMBOL = struct.Struct("<IB19x")
_NOBITS = 8
ARCHIVE = b"!<arch>\n"
THIN_ARCHIVE = b"!<thin>\n"


class Elf:
    """`sections` maps a name to its bytes. It is empty for what is not a well-formed ELF64."""

    def __init__(self, data: bytes) -> None:
        self.sections: dict[str, memoryview] = {}
        self.placed: list[tuple[str, int, int, int]] = []  # name, flags, address and size
        self.code_size = 0
        if not data.startswith(b"\x7fELF\x02\x01"):
            return
        view = memoryview(data)
        try:
            table, count, names = struct.unpack_from("<Q12xHH", data, 0x28)
            first = _SECTION.unpack_from(data, table)
            count, names = count or first[5], first[6] if names == 0xFFFF else names
            headers = list(_SECTION.iter_unpack(view[table : table + 64 * count])) if table else []
            for name, kind, flags, address, offset, size, _, _ in headers:
                start = headers[names][4] + name
                text = data[start : data.index(0, start)].decode(errors="replace")
                self.sections[text] = view[offset : offset + (0 if kind == _NOBITS else size)]
                self.placed += [(text, flags, address, size)] if flags & 2 and size else []
                self.code_size += size if flags & 4 else 0
        except (struct.error, IndexError, ValueError, OverflowError):
            self.sections.clear()

    def section(self, name: str) -> bytes:
        return bytes(self.sections.get(name, b""))

    def global_symbols(self) -> set[str]:
        """Those defined and those used."""
        names = self.section(".strtab")
        return {
            names[start : names.index(0, start)].decode(errors="surrogateescape")
            for start, info in _SYMBOL.iter_unpack(self.section(".symtab"))
            if info >> 4
        }


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def is_linked(data: bytes) -> bool:
    """Whether it starts as a shared library or a position-independent program does."""
    return data.startswith(b"\x7fELF") and data[16:18] == b"\x03\x00"


def members(archive: bytes) -> list[tuple[str, bytes]]:
    """The files in a GNU archive, with their names. A thin one holds only the names."""
    found = []
    long_names = b""
    position = len(ARCHIVE)
    while archive[position + 48 : position + 58].strip().isdigit():
        name = archive[position : position + 16].rstrip()
        size = int(archive[position + 48 : position + 58])
        if archive.startswith(THIN_ARCHIVE) and name not in (b"/", b"//", b"/SYM64/"):
            size = 0
        data = archive[position + 60 : position + 60 + size]
        position += 60 + size + size % 2
        if name == b"//":
            long_names = data
        elif name not in (b"/", b"/SYM64/"):
            if name[:1] == b"/" and name[1:].isdigit():
                name = long_names[int(name[1:]) :].partition(b"\n")[0]
            found.append((name.removesuffix(b"/").decode(errors="surrogateescape"), data))
    return found


def members_of(path: str, archive: bytes) -> list[tuple[str, bytes]]:
    """As `members`, but it reads the files that a thin archive at `path` names."""
    if not archive.startswith(THIN_ARCHIVE):
        return members(archive)
    paths = [(name, os.path.join(os.path.dirname(path), name)) for name, _ in members(archive)]
    return [(name, read(each) if os.path.isfile(each) else b"") for name, each in paths]


def archive(files: list[tuple[str, bytes]]) -> bytes:
    """An archive with no index. ar itself cannot replace the second of two members of one name."""

    def member(name: str, data: bytes) -> bytes:
        header = f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n"
        return header.encode() + data + b"\n" * (len(data) % 2)

    names, parts = b"", []
    for name, data in files:
        parts.append(member(f"/{len(names)}", data))
        names += os.path.basename(name).encode(errors="surrogateescape") + b"/\n"
    return b"".join([ARCHIVE, member("//", names), *parts])


def foreign(data: bytes) -> dict[str, bool]:
    """The members of an archive whose code occlum-cc did not rewrite; "" stands for an object.

    Each maps to whether a compiler made it. If not, it may well be sandboxed by hand.
    """
    found = {}
    for name, contents in members(data) if data.startswith(ARCHIVE) else [("", data)]:
        elf = Elf(contents)
        if elf.code_size and MADE_BY.encode() not in elf.section(".comment"):
            found[name] = bool(elf.section(".comment"))
    return found
