"""A function, instruction by instruction, for whoever prints it."""

from typing import NamedTuple

from occlum_verify.verifier.report import Source


class Row(NamedTuple):
    address: int
    text: str
    starts_block: bool
    source: Source | None
    known: str  # of each access that the instruction makes
    fault: str | None  # the rules that it breaks


class Listing(NamedTuple):
    name: str
    start: int
    end: int
    rows: list[Row]
