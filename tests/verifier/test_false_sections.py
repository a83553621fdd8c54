"""Sections, symbols and DWARF only improve messages: false ones change no verdict or finding."""

import random

import pytest

from occlum_verify.verifier import verify
from tests.support import elf, sections
from tests.support.sections import ALLOC, COMPRESSED, EXECUTE, PROGBITS, SYMTAB, Section

CODES = {"good": elf.LABEL + b"\x90\x90" + elf.UD2, "bad": elf.LABEL + b"\x0f\x05" + elf.UD2}
NOISE = random.Random(0).randbytes(600)
HONEST = sections.symbol_table(sections.symbol(1, elf.CODE, 12), b"\0main\0")


def text(content=b"", **fields):
    return [Section(".text", PROGBITS, content, ALLOC | EXECUTE, elf.CODE, **fields)]


def dwarf(**fields):
    names = ("info", "abbrev", "line", "str", "aranges")
    return [Section(f".debug_{name}", PROGBITS, NOISE, **fields) for name in names]


TABLES = {
    "honest": HONEST,
    "text-holds-good-code": text(CODES["good"]),
    "text-holds-bad-code": text(CODES["bad"]),
    "text-stops-after-the-label": text(offset=0x1000, size=8),
    "code-called-data": [Section(".rodata", PROGBITS, b"", ALLOC, elf.CODE, 0x1000, 12)],
    "note-of-the-other-profile": [Section(".note.occlum", sections.NOTE, elf.policy_note("mpx"))],
    "interpreter": [Section(".interp", PROGBITS, b"/lib/ld.so\0", ALLOC)],
    "relocations": [Section(".rela.text", sections.RELA, NOISE, entry_size=24)],
    "function-inside-an-instruction": sections.symbol_table(
        sections.symbol(1, elf.CODE + 9, 1), b"\0f\0"
    ),
    "symbol-name-outside-its-table": sections.symbol_table(
        sections.symbol(2**32 - 1, elf.CODE, 2**64 - 1), b"\0"
    ),
    "symbol-name-is-not-text": sections.symbol_table(
        sections.symbol(0, elf.CODE, 12), b"\xff\x1b[2J\n"
    ),
    "symbols-are-noise": sections.symbol_table(NOISE, NOISE),
    "symbols-of-size-0": [Section(".symtab", SYMTAB, NOISE, link=1)],
    "links-form-a-cycle": [
        Section(".symtab", SYMTAB, NOISE, link=n, entry_size=24) for n in (2, 1)
    ],
    "link-to-nowhere": [Section(".symtab", SYMTAB, NOISE, link=2**32 - 1, entry_size=24)],
    "outside-the-file": [each._replace(offset=2**64 - 8, size=2**63) for each in HONEST],
    "dwarf-is-noise": dwarf(),
    "dwarf-is-not-compressed": dwarf(flags=COMPRESSED),
}


def summary(report):
    return report.verdict, report.profile, [(f.rule, f.address) for f in report.findings]


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("table", TABLES)
def test_the_report_is_that_of_a_file_with_no_sections(code, table):
    bare = elf.wrap(CODES[code])
    assert verify(bare).approved == (code == "good")
    assert summary(verify(sections.add(bare, TABLES[table]))) == summary(verify(bare))


def test_these_tables_are_read_at_all():
    assert "main" in verify(sections.add(elf.wrap(CODES["bad"]), HONEST)).findings[0].symbol
