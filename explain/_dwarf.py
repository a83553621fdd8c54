"""Source lines from DWARF, in bounded time and memory.

pyelftools reads the headers, under a budget of function calls, because a false count can make it
loop. It keeps a line program as several objects for each byte, so `_rows` streams that instead.
"""

import bisect
import io
import posixpath
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from occlum_verify.explain._sections import Sections, as_text
from occlum_verify.verifier.report import Source

_HEADER_CALLS = 3_000_000  # a unit's headers take about 25,000
_HEADER_SECONDS = 10  # of CPU: some loops inside pyelftools get slower with each call
_PROGRAM_BYTES = 8 << 20  # all of CPython's line programs have 2.5 MB
_MAX_READ = 64
_MAX_PATH = 1024
_SECTIONS = ("info", "aranges", "abbrev", "str", "line", "line_str", "str_offsets", "addr")


class Line(NamedTuple):
    source: Source
    unit: str | None  # the file that was given to the compiler


class _Exhausted(BaseException):
    """Not an Exception, so that no handler inside pyelftools swallows it."""


class _Budget:
    def __init__(self) -> None:
        self.calls = _HEADER_CALLS
        self.deadline = time.thread_time() + _HEADER_SECONDS
        self.program_bytes = _PROGRAM_BYTES

    @contextmanager
    def metered(self) -> Iterator[None]:
        def on_call(*_: object) -> None:
            self.calls -= 1
            if self.calls % 256 == 0 and time.thread_time() > self.deadline:
                self.calls = -1
            if self.calls < 0:
                raise _Exhausted

        if self.calls < 0:
            raise _Exhausted
        previous = sys.gettrace()
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(previous)


class _Stream(io.BytesIO):
    """Reads through a Python call, so that scanning an endless string uses up the budget."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(_MAX_READ if size is None or size < 0 else min(size, _MAX_READ))


def find_lines(sections: Sections, addresses: Iterable[int]) -> dict[int, Line]:
    """The source of as many of the addresses as the file tells and the budget allows."""
    wanted = sorted(set(addresses))
    found: dict[int, Line] = {}
    programs = sections.named(".debug_line") if wanted else b""
    if not programs:
        return found
    budget = _Budget()
    with suppress(Exception, _Exhausted):
        dwarf = _open(sections)
        for unit in _units(dwarf, wanted, budget):
            with suppress(Exception):
                _search_unit(dwarf, unit, programs, wanted, found, budget)
            if len(found) == len(wanted):
                break
    return found


def _open(sections: Sections) -> Any:
    import inspect

    from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

    reader: Any = DWARFInfo
    # Each release of pyelftools has added a section to the required arguments.
    arguments: dict[str, Any] = dict.fromkeys(inspect.signature(reader).parameters)
    arguments["config"] = DwarfConfig(True, "x64", 8)
    for name in _SECTIONS:
        if data := sections.named(f".debug_{name}"):
            descriptor = DebugSectionDescriptor(_Stream(data), name, 0, len(data), 0)
            arguments[f"debug_{name}_sec"] = descriptor
    return reader(**arguments)


def _units(dwarf: Any, wanted: list[int], budget: _Budget) -> Iterator[Any]:
    """The units that .debug_aranges gives for the addresses, then those that it does not list."""
    listed: dict[int, bool] = {}
    with suppress(Exception), budget.metered():
        for entry in dwarf.get_aranges().entries:
            holds = bool(_between(wanted, entry.begin_addr, entry.begin_addr + entry.length))
            listed[entry.info_offset] = holds or listed.get(entry.info_offset, False)
    for offset, holds in listed.items():
        if holds:
            with budget.metered():
                unit = dwarf.get_CU_at(offset)
            yield unit
    units = dwarf.iter_CUs()
    while True:
        with budget.metered():
            unit = next(units, None)
        if unit is None:
            return
        if unit.cu_offset not in listed:
            yield unit


def _between(addresses: list[int], start: int, end: int) -> range:
    return range(bisect.bisect_left(addresses, start), bisect.bisect_left(addresses, end))


def _search_unit(
    dwarf: Any,
    unit: Any,
    programs: bytes,
    wanted: list[int],
    found: dict[int, Line],
    budget: _Budget,
) -> None:
    with budget.metered():
        attributes = unit.get_top_DIE().attributes
        program = dwarf.line_program_for_CU(unit)
    name, directory = (
        _path(attributes[key].value) if key in attributes else None
        for key in ("DW_AT_name", "DW_AT_comp_dir")
    )
    first = program.program_start_offset
    code = programs[first : min(program.program_end_offset, first + budget.program_bytes)]
    budget.program_bytes -= len(code)

    pending = [address for address in wanted if address not in found]
    for start, end, file, line in _rows(code, program.header):
        if (span := _between(pending, start, end)) and 0 < line < 1 << 31:
            source = Source(file=_file(program.header, file), line=line, directory=directory)
            found.update(dict.fromkeys(pending[span.start : span.stop], Line(source, name)))
            del pending[span.start : span.stop]
            if not pending:
                return


def _path(value: bytes) -> str:
    return as_text(value, _MAX_PATH)


def _file(header: Any, number: int) -> str:
    """DWARF 5 counts files and directories from 0, earlier versions from 1."""
    first = 0 if header.version >= 5 else 1
    entry = header.file_entry[number - first]
    if not entry.dir_index:  # the directory of the compilation
        return _path(entry.name)
    directory = header.include_directory[entry.dir_index - first]
    return posixpath.join(_path(directory), _path(entry.name))


def _rows(code: bytes, header: Any) -> Iterator[tuple[int, int, int, int]]:
    """Runs a line program (DWARF 5, section 6.2), yielding (start, end, file, line)."""
    base, span, step = header.opcode_base, header.line_range, header.minimum_instruction_length
    line_base, operands = header.line_base, header.standard_opcode_lengths
    address, file, line = 0, 1, 1
    row: tuple[int, int, int] | None = None
    discarded = False  # the linker leaves the lines of code that it dropped at address 0
    at = 0
    while at < len(code):
        opcode = code[at]
        at += 1
        emits = ends = False
        if opcode >= base:  # special
            address += (opcode - base) // span * step
            line += line_base + (opcode - base) % span
            emits = True
        elif opcode == 0:  # extended
            size, at = _leb128(code, at)
            emits = ends = code[at] == 1  # end_sequence
            if code[at] == 2:  # set_address
                address = int.from_bytes(code[at + 1 : at + min(size, 9)], "little")
                discarded = address == 0 if row is None else discarded
            at += size
        elif opcode == 1:  # copy
            emits = True
        elif opcode == 2:  # advance_pc
            amount, at = _leb128(code, at)
            address += amount * step
        elif opcode == 3:  # advance_line
            amount, at = _leb128(code, at, signed=True)
            line += amount
        elif opcode == 4:  # set_file
            file, at = _leb128(code, at)
        elif opcode == 8:  # const_add_pc
            address += (255 - base) // span * step
        elif opcode == 9:  # fixed_advance_pc
            address += int.from_bytes(code[at : at + 2], "little")
            at += 2
        else:
            for _ in range(operands[opcode - 1]):
                _, at = _leb128(code, at)
        if emits:
            if row is not None and row[0] < address and not discarded:
                yield row[0], address, row[1], row[2]
            row = (address, file, line)
        if ends:
            address, file, line, row = 0, 1, 1, None


def _leb128(code: bytes, at: int, *, signed: bool = False) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = code[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (value - (0x80 << shift) if signed and byte & 0x40 else value), at
    raise ValueError("a LEB128 number of more than 10 bytes")
