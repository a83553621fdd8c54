"""False sections, symbols and DWARF cost detail, and never the verdict or unbounded work."""

import random
import struct
import zlib
from types import SimpleNamespace

import pytest

from occlum_verify.explain import _dwarf as dwarf
from occlum_verify.explain import _findings as findings
from occlum_verify.explain import _sections as sections
from occlum_verify.verifier import verify
from occlum_verify.verifier.stages import check
from tests.cli import programs

SHF_COMPRESSED = 0x800


@pytest.fixture
def original(legacy):
    return legacy.read_bytes()


def essence(report):
    return [(each.rule, each.address, each.instruction) for each in report.findings]


def line_table(header_rest, program=b""):
    """A DWARF 5 line table."""
    header = bytes([1, 1, 1, 0xFB, 14, 13, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1]) + header_rest
    body = struct.pack("<HBBI", 5, 8, 0, len(header)) + header + program
    return struct.pack("<I", len(body)) + body


def with_line_table(data, table):
    """The table takes the place of legacy.c's, which follows that of start.s."""
    old = programs.section(data, ".debug_line")
    second = 4 + struct.unpack_from("<I", old)[0]
    return programs.with_section(data, ".debug_line", old[:second] + table)


@pytest.mark.parametrize(
    "table",
    [
        line_table(b"\0" + b"\xff" * 8 + b"\x7f"),  # 2**63 directories, each of no bytes
        line_table(b"\0" + b"\xff" * 300_000),  # a number that never ends
        line_table(b"\1\1\x08\1" + b"x" * 3_000_000),  # a string that never ends
        line_table(b"\0\0\0\0", b"\0" + b"\xff" * 1000),
        line_table(b"\0\0\0\0", b"\x21" * 200_000),
    ],
    ids=["count", "number", "string", "operand", "rows"],
)
def test_a_line_table_that_would_not_end(original, table):
    before = verify(original)
    assert all(each.source for each in before.findings)
    after = verify(with_line_table(original, table))
    assert essence(after) == essence(before)
    assert all(each.symbol and not each.source for each in after.findings)


def debug_sections(units, files=b"a.c\0\0\0\0", rows=0, name=b"u.c"):
    """DWARF 4. The first units share a table of `rows` useless rows; the last has 0x5000."""

    def table(files, program):
        header = bytes([1, 1, 1, 0xFB, 14, 13, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1])
        header += b"\0" + files + b"\0"
        body = struct.pack("<HI", 4, len(header)) + header + program + b"\0\1\1"
        return struct.pack("<I", len(body)) + body

    def unit(table_at, name_at):
        return struct.pack("<IHIBBII", 16, 4, 0, 8, 1, table_at, name_at)

    def start(address):
        return b"\0\x09\2" + struct.pack("<Q", address)

    shared = table(files, start(0x10000) + b"\x21" * rows)
    contents = {
        ".debug_abbrev": bytes([1, 0x11, 0, 0x10, 0x17, 0x03, 0x0E, 0, 0, 0]),
        ".debug_info": unit(0, 4) * units + unit(len(shared), 0),
        ".debug_line": shared + table(b"z.c\0\0\0\0", start(0x5000) + b"\1\2\x10"),
        ".debug_str": b"z.c\0" + name + b"\0",
    }
    return SimpleNamespace(named=lambda name: contents.get(name, b""))


@pytest.mark.parametrize(
    "shared",
    [{"rows": 100_000}, {"files": b"a\0\0\0\0" * 20_000}, {"name": b"x" * 100_000}],
    ids=["rows", "header", "string"],
)
def test_bytes_that_many_units_share_are_paid_for_each_time(monkeypatch, shared):
    monkeypatch.setattr(dwarf, "_BUDGET", 1 << 20)
    [line] = dwarf.find_lines(debug_sections(5, **shared), [0x5008]).values()
    assert (line.source.file, line.source.line, line.unit) == ("z.c", 1, "z.c")
    assert dwarf.find_lines(debug_sections(100_000, **shared), [0x5008]) == {}


@pytest.mark.parametrize(("files", "read"), [(20_000, True), (100_000, False)])
def test_a_header_that_would_fill_memory_costs_only_its_own_unit(files, read):
    debug = debug_sections(1, files=b"a\0\0\0\0" * files, rows=10)
    lines = dwarf.find_lines(debug, [0x5008, 0x10002])
    assert 0x5008 in lines and (0x10002 in lines) == read


def test_thousands_of_units_are_searched():
    assert 0x5008 in dwarf.find_lines(debug_sections(10_000, rows=1000), [0x5008])


@pytest.mark.parametrize(
    ("error", "hints"), [(ValueError, True), (MemoryError, False), (ImportError, False)]
)
def test_only_what_the_machine_lacks_leaves_findings_with_no_hint(
    original, monkeypatch, error, hints
):
    def fail(*_):
        raise error

    rules = [each.rule for each in verify(original).findings]
    monkeypatch.setattr(findings, "find_lines", fail)
    assert [(f.rule, bool(f.hint)) for f in verify(original).findings] == [
        (rule, hints) for rule in rules
    ]


@pytest.mark.parametrize("claimed", [0, 100, 1 << 22, 1 << 60])
def test_a_compressed_section_grows_no_further_than_it_claims_or_the_limit(original, claimed):
    bomb = struct.pack("<IIQQ", 1, 0, claimed, 1) + zlib.compress(bytes(1 << 22))
    data = programs.with_section(original, ".debug_line", bomb, SHF_COMPRESSED)
    assert len(sections.Sections(data).named(".debug_line")) == (100 if claimed == 100 else 0)
    assert essence(verify(data)) == essence(verify(original))


@pytest.mark.parametrize(
    ("offset", "value"),
    [(40, b"\xff" * 8), (58, b"\0\0"), (60, b"\xff\xff"), (60, b"\0\0"), (62, b"\xff\xff")],
    ids=["e_shoff", "e_shentsize", "e_shnum", "no-sections", "e_shstrndx"],
)
def test_a_false_section_table(original, offset, value):
    data = original[:offset] + value + original[offset + len(value) :]
    assert essence(verify(data)) == essence(verify(original))


def test_a_long_name_is_cut(original):
    report = verify(programs.renamed(original, b"twice", b"x" * 1_000_000))
    assert report.findings[0].symbol == "x" * sections.MAX_NAME + "..."


def test_random_damage_past_the_segments(original):
    """Calls `elaborate` itself, since `verify` would hide an exception."""
    outcome, bare = check(original), list(verify(original).findings)
    dice = random.Random(1)
    sources = set()
    for _ in range(120):
        data = bytearray(original)
        for _ in range(dice.choice((1, 4, 30))):
            data[dice.randrange(outcome.layout.end, len(data))] = dice.choice((0, 1, 0x80, 0xFF))
        explained = findings.elaborate(bytes(data), outcome, bare)
        assert [(f.rule, f.address) for f in explained] == [(f.rule, f.address) for f in bare]
        sources.add(explained[0].source)
    assert len(sources) > 2, "the damage never reached the DWARF"
