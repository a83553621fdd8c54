"""The stages in order. A file is approved if and only if `check` finds no fault in it."""

import threading
from typing import NamedTuple

from occlum_verify.disasm.faults import STAGES, Fault, Faults, Refused, refusal
from occlum_verify.disasm.layout import Layout, read_layout
from occlum_verify.disasm.policy import Policy
from occlum_verify.disasm.program import Program
from occlum_verify.disasm.table import ShapeTable, TableFull
from occlum_verify.rangeanalysis.fixpoint import Analysis, analyse
from occlum_verify.rangeanalysis.transfer import lifter_agrees
from occlum_verify.verifier.pieces import check_pieces

_tables: dict[Policy, ShapeTable] = {}
_tables_lock = threading.Lock()


class Outcome(NamedTuple):
    """The faults, by stage and address, and as much of the proof as was built."""

    faults: tuple[Fault, ...]
    omitted: int = 0
    layout: Layout | None = None
    program: Program | None = None
    analysis: Analysis | None = None


def check(data: bytes, require_profile: str | None = None, min_policy: int = 1) -> Outcome:
    layout = None
    try:
        layout = read_layout(data)
        program = _disassemble(data, layout)  # stages 1 to 3
    except Refused as refused:
        return Outcome(refused.faults, layout=layout)
    faults: Faults = program.faults
    if (table := layout.pieces) and not faults.kept:
        check_pieces(program, memoryview(data)[table.offset : table.offset + table.filesz])
    entry = layout.entry - program.address
    if not (0 <= entry < program.size and program.is_label(entry)):
        faults.add("entry-not-label", layout.entry, "the entry point is not a label")
    profile = layout.policy.profile
    if require_profile not in (None, profile):
        message = f"built for the {profile} profile, but {require_profile} is required"
        faults.add("profile-mismatch", None, message)
    if layout.policy.version < min_policy:
        message = f"built for policy {layout.policy.version}, but {min_policy} or later is required"
        faults.add("policy-mismatch", None, message)
    analysis = analyse(program, layout, faults)
    found = sorted(set(faults.kept), key=lambda f: (STAGES[f.rule], f.address or 0, f.message))
    return Outcome(tuple(found), faults.omitted, layout, program, analysis)


def _disassemble(data: bytes, layout: Layout) -> Program:
    """Shapes are kept between files, but only a file that fills a table alone is refused."""
    code = data[layout.code.offset : layout.code.offset + layout.code.filesz]
    with _tables_lock:
        while True:
            fresh = layout.policy not in _tables
            if fresh:
                _tables[layout.policy] = ShapeTable(layout.policy, lifter_agrees)
            try:
                return Program(code, layout.code.vaddr, _tables[layout.policy])
            except TableFull:
                del _tables[layout.policy]
                if fresh:
                    message = "the code holds more distinct instruction encodings than the limit"
                    raise refusal("too-many-encodings", message) from None
