"""False sections, symbols and DWARF cost detail, and never the verdict or unbounded work."""

import random
import struct
import zlib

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
def test_a_line_table_that_would_not_end(original, monkeypatch, table):
    monkeypatch.setattr(dwarf, "_HEADER_CALLS", 100_000)
    before = verify(original)
    assert all(each.source for each in before.findings)
    after = verify(with_line_table(original, table))
    assert essence(after) == essence(before)
    assert all(each.symbol and not each.source for each in after.findings)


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


def test_random_damage_past_the_segments(original, monkeypatch):
    """Calls `elaborate` itself, since `verify` would hide an exception."""
    monkeypatch.setattr(dwarf, "_HEADER_CALLS", 50_000)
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
