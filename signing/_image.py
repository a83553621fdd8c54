"""An ELF as the loader sees it, and its digest. This mirrors enclave-loader/core/layout.c.

It is apart from stage 0 so that a signature check refuses exactly what the loader refuses, and so
that a process which holds a key reads nothing but the program headers.
"""

import hashlib
import struct
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from occlum_verify.disasm import policy

from ._errors import Untrusted

_LOAD, _INTERP, _NOTE = 1, 3, 4
_X, _W, _R = 1, 2, 4

# The start of e_ident, e_type, e_machine, e_entry, e_phoff, e_phentsize and e_phnum.
_ELF_HEADER = struct.Struct("<6s10xHH4xQQ14xHH6x")
_PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
_NOTE_HEADER = struct.Struct("<III")
_HASHED_AT_ONCE = 256 << 10


class Span(Protocol):
    """A memoryview, or a part of a file that is read when it is needed."""

    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> "Span": ...
    def tobytes(self) -> bytes: ...


class _Header(NamedTuple):
    type: int
    flags: int
    offset: int
    vaddr: int
    paddr: int
    filesz: int
    memsz: int
    align: int


class Image(NamedTuple):
    entry: int
    headers: list[_Header]
    contents: list[Span]  # of each header: empty unless it is a PT_LOAD or a PT_NOTE

    def digest(self) -> bytes:
        state = hashlib.blake2b(b"occlum-image-v1\0", digest_size=32)
        state.update(struct.pack("<QQ", self.entry, len(self.headers)))
        for header in self.headers:
            state.update(_PROGRAM_HEADER.pack(*header._replace(offset=0)))
        for content in self.contents:
            for at in range(0, len(content), _HASHED_AT_ONCE):
                state.update(content[at : at + _HASHED_AT_ONCE].tobytes())
        return state.digest()

    def noted_policies(self) -> set[int]:
        """The versions that its Occlum notes name. A file with none counts as policy 1."""
        return {
            version
            for header, content in zip(self.headers, self.contents, strict=True)
            if header.type == _NOTE
            for version in _noted(content.tobytes(), 8 if header.align == 8 else 4)
        } or {1}


def _noted(notes: bytes, alignment: int) -> Iterator[int]:
    at = 0
    while (name := at + _NOTE_HEADER.size) <= len(notes):
        name_size, size, kind = _NOTE_HEADER.unpack_from(notes, at)
        body = name + name_size + -(name + name_size) % alignment
        if body + size > len(notes):
            return
        is_known = size == 8 or notes[body : body + size] in policy.FLAGGED_NOTES
        if is_known and (kind, notes[name : name + name_size]) == (1, b"Occlum\0"):
            yield int.from_bytes(notes[body : body + 4], "little")
        at = body + size + -size % alignment


def image_digest(data: bytes) -> bytes:
    """What a signature binds. Signing and stripping leave it the same."""
    return read_image(memoryview(data)).digest()


def read_image(elf: Span) -> Image:
    """Raise `Untrusted` unless the loader could place this ELF."""
    start = _slice(elf, 0, _ELF_HEADER.size).tobytes()
    ident, kind, machine, entry, table, entry_size, count = _ELF_HEADER.unpack(start)
    _require((ident, kind, machine) == (b"\x7fELF\2\1", 3, 62))  # 64-bit, LE, ET_DYN, x86-64
    _require(entry_size == _PROGRAM_HEADER.size and count <= policy.MAX_HEADERS)

    rows = _PROGRAM_HEADER.iter_unpack(_slice(elf, table, count * entry_size).tobytes())
    image = Image(entry, [_Header(*row) for row in rows], [])
    for header in image.headers:
        _require(header.type != _INTERP)
        _require(header.type != _NOTE or header.filesz <= policy.MAX_NOTES)
        signed = header.type in (_LOAD, _NOTE) and header.filesz > 0
        image.contents.append(_slice(elf, header.offset, header.filesz) if signed else elf[:0])
    _check_segments(image)
    return image


def _check_segments(image: Image) -> None:
    loads = 0
    lowest = 0  # where the next segment may start
    for header, content in zip(image.headers, image.contents, strict=True):
        if header.type != _LOAD:
            continue
        end = header.vaddr + header.memsz
        _require(lowest <= header.vaddr and end <= policy.IMAGE_END)
        _require(header.filesz <= header.memsz)
        lowest = end + -end % policy.PAGE
        loads += 1
        if loads == 1:
            _require(header.flags & (_R | _W | _X) == _R | _X and header.vaddr % policy.PAGE == 0)
            _require(header.filesz == header.memsz <= policy.MAX_CODE)
            label = _slice(content, image.entry - header.vaddr, policy.LABEL_SIZE)
            _require(label[:4].tobytes() == policy.MAGIC)
            lowest += policy.GUARD
        else:
            _require(not header.flags & _X)
    _require(loads >= 2)


def _slice(data: Span, start: int, size: int) -> Span:
    _require(0 <= start <= len(data) - size)
    return data[start : start + size]


def _require(condition: bool) -> None:
    if not condition:
        raise Untrusted("layout")
