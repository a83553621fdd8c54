"""Stage 0: the ELF header and the program headers. Sections are never read."""

import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from elftools.elf.enums import ENUM_P_TYPE_BASE
from elftools.elf.structs import ELFStructs

from occlum_verify.disasm import policy
from occlum_verify.disasm.faults import Fault, Refused, refusal
from occlum_verify.disasm.policy import MAX_CODE, MAX_FILE, MAX_HEADERS, MAX_NOTES, Policy

PT_LOAD, PT_INTERP, PT_NOTE = 1, 3, 4
PF_X, PF_W, PF_R = 1, 2, 4
_ELF_HEADER_SIZE, _PROGRAM_HEADER_SIZE = 64, 56
_NOTE_HEADER = struct.Struct("<III")

_STRUCTS = ELFStructs(little_endian=True, elfclass=64)
_STRUCTS.create_basic_structs()
_STRUCTS.create_advanced_structs()


class Header(NamedTuple):
    type: int
    flags: int
    offset: int
    vaddr: int
    paddr: int
    filesz: int
    memsz: int
    align: int


class Layout(NamedTuple):
    entry: int
    policy: Policy
    headers: tuple[Header, ...]
    end: int  # the first file offset past all that the headers use
    code: Header
    data_start: int
    data_end: int
    pieces: Header | None = None  # the segment that holds their table


def read_layout(data: bytes) -> Layout:
    """The layout of a file that passes stage 0. Raises Refused for any other."""
    elf = _elf_header(data)
    headers = _program_headers(data, elf)
    noted, flags = _policy(data, headers)
    if elf.e_type != "ET_DYN":
        raise refusal("wrong-elf-kind", "not position-independent: the type must be ET_DYN")
    loads = [header for header in headers if header.type == PT_LOAD]
    faults = [*_segment_faults(loads, len(data)), *_role_faults(loads)]
    if any(header.type == PT_INTERP for header in headers):
        faults.append(Fault("dynamic-linking", None, "has PT_INTERP, but must be static"))
    if faults:
        raise Refused(*faults)
    ends = [h.offset + h.filesz for h in headers if h.type in (PT_LOAD, PT_NOTE)]
    end = max(_ELF_HEADER_SIZE, elf.e_phoff + len(headers) * _PROGRAM_HEADER_SIZE, *ends)
    data_end = loads[-1].vaddr + loads[-1].memsz
    pieces = loads[-1] if flags & policy.PIECES else None
    return Layout(elf.e_entry, noted, headers, end, loads[0], loads[1].vaddr, data_end, pieces)


def _elf_header(data: bytes) -> Any:
    if len(data) > MAX_FILE:
        raise refusal("limit-exceeded", "the file is larger than the limit of 1 GiB")
    if data[:4] != b"\x7fELF":
        raise refusal("not-elf", "not an ELF file")
    if len(data) < _ELF_HEADER_SIZE:
        raise refusal("malformed-elf", "the file is cut off inside the ELF header")
    if data[4:7] != b"\x02\x01\x01":
        raise refusal("wrong-elf-kind", "not a 64-bit little-endian ELF file of version 1")
    elf = _STRUCTS.Elf_Ehdr.parse(data[:_ELF_HEADER_SIZE])
    if elf.e_machine != "EM_X86_64":
        raise refusal("wrong-elf-kind", f"built for {elf.e_machine}, not for x86-64")
    if elf.e_type not in ("ET_DYN", "ET_EXEC"):
        kind = "an object file" if elf.e_type == "ET_REL" else f"of type {elf.e_type}"
        raise refusal("wrong-elf-kind", f"{kind}, not a linked program")
    return elf


def _program_headers(data: bytes, elf: Any) -> tuple[Header, ...]:
    size = _PROGRAM_HEADER_SIZE
    if elf.e_phnum > MAX_HEADERS:
        message = f"{elf.e_phnum} program headers, past the limit of {MAX_HEADERS}"
        raise refusal("limit-exceeded", message)
    if elf.e_phentsize != size:
        raise refusal("malformed-elf", f"program headers of {elf.e_phentsize} bytes, not {size}")
    end = elf.e_phoff + elf.e_phnum * size
    if end > len(data):
        raise refusal("malformed-elf", "the file is cut off: its program headers lie past its end")
    headers = []
    for at in range(elf.e_phoff, end, size):
        raw = _STRUCTS.Elf_Phdr.parse(data[at : at + size])
        kind = ENUM_P_TYPE_BASE.get(raw.p_type, raw.p_type)  # known types come by name
        headers.append(Header(kind, *(raw[f"p_{field}"] for field in Header._fields[1:])))
    return tuple(headers)


def _policy(data: bytes, headers: tuple[Header, ...]) -> tuple[Policy, int]:
    notes = [note for h in headers if h.type == PT_NOTE for note in _policy_notes(data, h)]
    if not notes:
        raise refusal("not-sandboxed", "not built for the sandbox: rebuild it with occlum-cc")
    if len(notes) > 1:
        raise refusal("policy-note", f"{len(notes)} Occlum notes, where there must be one")
    if flags := policy.FLAGGED_NOTES.get(notes[0]):
        return policy.GS_2_VAULT if flags & policy.VAULT else policy.GS_2, flags
    if len(notes[0]) != 8:
        raise refusal("policy-note", f"the Occlum note holds {len(notes[0])} bytes, not 8")
    version, profile = struct.unpack("<II", notes[0])
    if all(each.version != version for each in policy.POLICIES.values()):
        raise refusal("policy-note", f"unknown policy version {version}")
    found = policy.POLICIES.get((version, policy.PROFILES.get(profile, "")))
    if found is None:
        raise refusal("policy-note", f"unknown profile {profile}")
    return found, 0


def _policy_notes(data: bytes, header: Header) -> Iterator[bytes]:
    if header.offset + header.filesz > len(data):
        raise refusal("policy-note", "the file is cut off: a PT_NOTE lies past its end")
    if header.filesz > MAX_NOTES:
        raise refusal("limit-exceeded", "a PT_NOTE is larger than the limit of 64 KiB")
    notes = data[header.offset : header.offset + header.filesz]
    alignment = 8 if header.align == 8 else 4
    at = 0
    while at < len(notes):
        name = at + _NOTE_HEADER.size
        if name > len(notes):
            raise refusal("policy-note", "a PT_NOTE ends inside the header of an entry")
        name_size, size, kind = _NOTE_HEADER.unpack_from(notes, at)
        body = _round_up(name + name_size, alignment)
        if body + size > len(notes):
            raise refusal("policy-note", "an entry runs past the end of its PT_NOTE")
        if kind == 1 and notes[name : name + name_size] == b"Occlum\0":
            yield notes[body : body + size]
        at = _round_up(body + size, alignment)


def _segment_faults(loads: list[Header], file_size: int) -> Iterator[Fault]:
    for load in loads:
        if load.offset + load.filesz > file_size:
            yield Fault("segment-layout", load.vaddr, "the file is cut off inside a segment")
        if load.filesz > load.memsz:
            yield Fault("segment-layout", load.vaddr, "a segment's p_filesz exceeds its p_memsz")
        if load.vaddr + load.memsz >= policy.IMAGE_END:
            yield Fault("segment-layout", load.vaddr, "a segment does not end below 2 GiB")
    for before, load in pairwise(loads):
        if load.vaddr < _page_end(before):
            message = "a segment starts before the end of the previous one's last page"
            yield Fault("segment-layout", load.vaddr, message)


def _role_faults(loads: list[Header]) -> Iterator[Fault]:
    if not loads:
        yield Fault("code-segment", None, "there is no PT_LOAD segment, and so no code")
        return
    code, *rest = loads
    if code.flags & (PF_R | PF_W | PF_X) != PF_R | PF_X:
        message = "the first segment must be the code: readable, executable and not writable"
        yield Fault("code-segment", code.vaddr, message)
    if code.vaddr % policy.PAGE:
        yield Fault("code-segment", code.vaddr, "the code does not start on a page boundary")
    if code.filesz != code.memsz:
        yield Fault("code-segment", code.vaddr, "the code's p_filesz and p_memsz differ")
    if code.filesz > MAX_CODE:
        yield Fault("limit-exceeded", code.vaddr, "the code is larger than the limit of 256 MiB")
    if not rest:
        yield Fault("data-segment", None, "no data segment follows the code")
    elif rest[0].vaddr < _page_end(code) + policy.GUARD:
        yield Fault("data-segment", rest[0].vaddr, "no guard page lies between code and data")
    for load in rest:
        if load.flags & PF_X:
            yield Fault("data-segment", load.vaddr, "only the first segment may be executable")


def _page_end(load: Header) -> int:
    return _round_up(load.vaddr + load.memsz, policy.PAGE)


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
