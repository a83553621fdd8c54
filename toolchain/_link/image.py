"""Tells whether what ld wrote can be loaded and started. The verifier looks at the rest."""

import struct
from itertools import pairwise

from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._source import LABEL_BYTES

_SHARED_OBJECT = b"\x03\x00\x3e\x00"  # e_type and e_machine: ET_DYN, for x86-64
_SEGMENT = struct.Struct("<IIQQ8xQQ8x")
_LOAD, _INTERPRETER, _NOTE = 1, 3, 4
_EXECUTE, _WRITE, _READ = 1, 2, 4
_VARIABLE, _CODE, _THREAD = 1, 4, 0x400  # a section's flags
_TABLES = (".init_array", ".fini_array", ".preinit_array", ".ctors", ".dtors")
_NONE, _RELATIVE = 0, 8
_NEEDED, _RELOCATIONS_SIZE, _PACKED = 1, 8, 36
_PAGE = 0x1000
_LIMIT = 1 << 31


class _Segment:
    def __init__(self, data: bytes, position: int) -> None:
        self.kind, self.flags, offset, self.start, kept, size = _SEGMENT.unpack_from(data, position)
        self.end = self.start + size
        self.contents = memoryview(data)[offset : offset + kept]


class Image(Elf):
    """A linked file, in whatever format."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._data = data
        self.entry = int.from_bytes(data[0x18:0x20], "little")

    @property
    def is_pie(self) -> bool:
        return self._data.startswith(b"\x7fELF\x02\x01") and self._data[16:20] == _SHARED_OBJECT

    @property
    def has_packed_relocations(self) -> bool:
        return _PACKED in self._dynamic()

    def _dynamic(self) -> dict[int, int]:
        table = self.section(".dynamic")
        return dict(struct.iter_unpack("<QQ", table[: len(table) // 16 * 16]))

    def with_code(self, code: bytes) -> bytes:
        """The file, with other bytes in the place of its first segment's."""
        (table,) = struct.unpack_from("<Q", self._data, 0x20)
        (start,) = struct.unpack_from("<Q", self._data, table + 8)
        return self._data[:start] + code + self._data[start + len(code) :]

    def fault(self, *, start_files: bool, relocations: tuple[int, ...] = ()) -> str:
        """What keeps it from running, if anything. `start_files`: libc/crt/start.c starts it.

        If the dynamic linker does, `relocations` are the kinds that it applies.
        """
        if not self.is_pie:
            return "is not a position-independent x86-64 ELF file"
        table, count = struct.unpack_from("<Q16xH", self._data, 0x20)
        segments = [_Segment(self._data, table + _SEGMENT.size * n) for n in range(count)]
        loads = [each for each in segments if each.kind == _LOAD]
        needs_modules = _NEEDED in self._dynamic() and not relocations
        if needs_modules or any(each.kind == _INTERPRETER for each in segments):
            return "needs a dynamic linker"
        if not _is_laid_out(loads) or (start_files and loads[0].start):
            return "does not have the sandbox's layout"
        if name := self._misplaced(segments):
            return f"has its section {name} out of place"
        notes = b"".join(each.contents for each in segments if each.kind == _NOTE)
        if notes.count(b"Occlum\0") != 1:
            return "lacks the note that names its profile"
        offset = self.entry - loads[0].start
        if offset < 0 or loads[0].contents[offset : offset + 4] != LABEL_BYTES[:4]:
            return "does not start at a function"
        if start_files and not self._can_relocate(loads, relocations or (_RELATIVE,)):
            return "has relocations that its start-up code cannot apply"
        return ""

    def _misplaced(self, segments: list[_Segment]) -> str:
        """The name of a section that is not where program.ld would put it, if there is one."""
        after_tables = False
        for name, flags, address, size in self.placed:
            # -N calls the code writable, and still leaves its segment as it is.
            needs = _EXECUTE if flags & _CODE else _WRITE if flags & _VARIABLE else 0
            needs *= name != ".eh_frame"  # ld calls it writable if it holds only its last word
            around = [each for each in segments if each.start <= address <= each.end - size]
            loaded = any(each.kind == _LOAD and each.flags & needs == needs for each in around)
            in_note = any(each.kind == _NOTE for each in around)
            if not flags & _THREAD and (not loaded or (in_note and not name.startswith(".note"))):
                return name
            if name.startswith(_TABLES) and (after_tables or name not in _TABLES[:2]):
                return name
            after_tables |= name in (".got", ".data", ".bss")
        return ""

    def _can_relocate(self, loads: list[_Segment], kinds: tuple[int, ...]) -> bool:
        table = self.section(".rela.dyn")
        if len(table) % 24 or len(table) < self._dynamic().get(_RELOCATIONS_SIZE, 0):
            return False
        writable = [range(each.start, each.end) for each in loads if each.flags & _WRITE]
        return all(
            kind == _NONE or (kind in kinds and any(address in each for each in writable))
            for address, kind in struct.iter_unpack("<QI12x", table + self.section(".rela.plt"))
        )


def _is_laid_out(loads: list[_Segment]) -> bool:
    """Stage 0 of docs/policy.md: code, a guard, then data, and no page in two segments."""
    if len(loads) < 2:
        return False
    code, *data = loads
    return (
        code.flags == _READ | _EXECUTE
        and code.start % _PAGE == 0
        and len(code.contents) == code.end - code.start
        and not any(each.flags & _EXECUTE for each in data)
        and data[0].start // _PAGE > _pages(code.end)
        and all(after.start // _PAGE >= _pages(before.end) for before, after in pairwise(data))
        and data[-1].end < _LIMIT
    )


def _pages(size: int) -> int:
    return -(-size // _PAGE)
