"""What stage 0 hands on, and its limits. The corpus has the malformed files."""

import mmap

import pytest

from occlum_verify.disasm.faults import Refused
from occlum_verify.disasm.layout import read_layout
from occlum_verify.disasm.policy import MPX_1
from tests.support import elf


def image():
    return elf.Image.of(elf.LABEL + elf.UD2, "mpx")


def refusals(file):
    try:
        read_layout(file)
    except Refused as refused:
        return [(fault.rule, fault.address) for fault in refused.faults]
    return []


def padded(file, size):
    """The file with zeros after it that take no memory."""
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    memory[: len(file)] = file
    return memory


def test_every_field_of_every_header_is_handed_on():
    edited = image()
    edited.segments.append(elf.Segment(0x6474E552, 7, 1, memsz=2, filesz=3, offset=4, paddr=5))
    layout = read_layout(bytes(edited))
    assert (layout.entry, layout.policy) == (elf.CODE, MPX_1)
    assert layout.headers == (
        (elf.PT_LOAD, elf.RX, 0x1000, elf.CODE, elf.CODE, 10, 10, 0x1000),
        (elf.PT_LOAD, elf.RW, 0x2000, elf.DATA, elf.DATA, 16, 0x2000, 0x1000),
        (elf.PT_NOTE, elf.R, 0x2010, 0, 0, 28, 28, 4),
        (0x6474E552, 7, 4, 1, 5, 3, 2, 0x1000),
    )


@pytest.mark.parametrize("kind", [0, 5, 8, 0x60000000, 0x6474E553, 0x70000001, 0xFFFFFFFF])
def test_a_header_keeps_its_type_as_a_number(kind):
    edited = image()
    edited.segments.append(elf.Segment(kind))
    assert read_layout(bytes(edited)).headers[-1].type == kind


@pytest.mark.parametrize("last", ["note", "data", "table"])
def test_the_end_is_past_all_that_the_headers_use(last):
    edited = image()
    if last == "data":
        edited.segments = [edited.note, edited.code, edited.data]
    if last == "table":
        edited.e_phoff, edited.tail = len(bytes(edited)), bytes(edited)[64:232]
    assert read_layout(bytes(edited) + b"appended").end == len(bytes(edited))


def test_independent_faults_in_the_segments_all_appear():
    edited = image()
    edited.code.flags = edited.data.flags = elf.RWX
    edited.data.memsz = 1
    edited.segments.append(elf.Segment(elf.PT_INTERP))
    assert set(refusals(bytes(edited))) == {
        ("code-segment", elf.CODE),
        ("data-segment", elf.DATA),
        ("segment-layout", elf.DATA),
        ("dynamic-linking", None),
    }


def test_a_missing_guard_is_blamed_on_the_first_data_segment():
    edited = image()
    edited.segments.insert(1, elf.Segment(elf.PT_LOAD, elf.R, 0x2000, b"x"))
    assert refusals(bytes(edited)) == [("data-segment", 0x2000)]


@pytest.mark.parametrize("kind", [2, 3])
def test_an_ordinary_executable_gets_one_finding_that_says_how_to_rebuild(kind):
    edited = image()
    edited.e_type = kind
    edited.segments = [elf.Segment(elf.PT_INTERP), edited.data, edited.code]
    assert refusals(bytes(edited)) == [("not-sandboxed", None)]
    with pytest.raises(Refused, match=r"^not built for the sandbox.*occlum-cc$"):
        read_layout(bytes(edited))


@pytest.mark.parametrize(("kind", "words"), [(1, "an object file"), (4, "ET_CORE")])
def test_what_is_not_a_program_is_named(kind, words):
    with pytest.raises(Refused, match=words):
        read_layout(elf.wrap(elf.LABEL, e_type=kind))


def test_a_file_may_have_1_gib():
    assert refusals(padded(bytes(image()), 2**30)) == []
    assert refusals(padded(bytes(image()), 2**30 + 1)) == [("limit-exceeded", None)]


@pytest.mark.parametrize(("extra", "expected"), [(0, []), (1, [("limit-exceeded", elf.CODE)])])
def test_the_code_may_have_256_mib(extra, expected):
    edited = image()
    edited.code.filesz = edited.code.memsz = 2**28 + extra
    edited.data.vaddr = 2**29
    assert refusals(padded(bytes(edited), 2**29)) == expected


@pytest.mark.parametrize(("extra", "expected"), [(0, []), (1, [("limit-exceeded", None)])])
def test_a_note_segment_may_have_64_kib(extra, expected):
    edited = image()
    edited.note.content += elf.note(bytes(2**16 - 28 - 12), b"") + bytes(extra)
    assert refusals(bytes(edited)) == expected
