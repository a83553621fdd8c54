"""Source lines from DWARF, which gimli reads within a budget of bytes: see gimli/src."""

import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from occlum_verify.explain import _gimli
from occlum_verify.explain._sections import Sections, as_text
from occlum_verify.verifier.report import Source

_BUDGET = 64 << 20  # all of CPython's line programs have 2.5 MB
_MAX_PATH = 1024
_SECTIONS = ("info", "abbrev", "str", "line", "line_str", "str_offsets", "addr")


class Line(NamedTuple):
    source: Source
    unit: str | None  # the file that was given to the compiler


def find_lines(sections: Sections, addresses: Iterable[int]) -> dict[int, Line]:
    """The source of as many of the addresses as the file tells and the budget allows."""
    wanted = [address for address in addresses if 0 <= address < 1 << 64]
    if not wanted:
        return {}
    debug = {f".debug_{name}": sections.named(f".debug_{name}") for name in _SECTIONS}
    found: dict[int, Line] = {}
    for held, line, texts in _gimli.find_lines(debug, wanted, _BUDGET, _MAX_PATH + 1):
        folder, name, directory, unit = (
            None if text is None else as_text(text, _MAX_PATH) for text in texts
        )
        file = posixpath.join(folder or "", name or "")
        source = Source(file=file, line=line, directory=directory)
        found.update(dict.fromkeys(held, Line(source, unit)))
    return found
