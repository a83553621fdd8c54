"""The functions of one name, instruction by instruction or block by block, as plain values."""

import difflib
from collections.abc import Iterator
from typing import Any

from occlum_verify.common.errors import Failed
from occlum_verify.disasm.faults import Faults
from occlum_verify.explain import _census, _flow
from occlum_verify.explain._code import Code
from occlum_verify.explain._dwarf import find_lines
from occlum_verify.explain._findings import open_code
from occlum_verify.explain._flow import Function
from occlum_verify.explain._listing import Listing, Row
from occlum_verify.explain._sections import Sections
from occlum_verify.rangeanalysis.fixpoint import Analysis
from occlum_verify.verifier.report import Report
from occlum_verify.verifier.stages import Outcome


def listings(data: bytes, report: Report, outcome: Outcome, name: str) -> Iterator[Listing]:
    sections = Sections(data)
    code, functions = _find(sections, report, _fully_analysed(outcome), name)
    base = code.program.address
    for function in functions:
        faults = _flow.marks_of(code, report, function).faults
        known = _knowledge(code, function)
        positions = sorted({*dict(code.instructions(function.start, function.end)), *faults})
        lines = find_lines(sections, [base + at for at in positions])
        rows = [
            Row(
                address=base + at,
                text=code.text(at),
                starts_block=code.program.starts_block(at),
                source=lines[base + at].source if base + at in lines else None,
                known=known.get(at, ""),
                fault=faults.get(at),
            )
            for at in positions
        ]
        yield Listing(function.name, base + function.start, base + function.end, rows)


def graphs(data: bytes, report: Report, outcome: Outcome, name: str) -> Iterator[dict[str, Any]]:
    code, functions = _find(Sections(data), report, outcome, name)
    return (_flow.whole_drawing(code, report, function) for function in functions)


def _fully_analysed(outcome: Outcome) -> Outcome:
    """With all that the policy says is known, where the quick analysis approved on less."""
    if outcome.layout and outcome.program and outcome.analysis and outcome.analysis.quick:
        faults = Faults()
        analysis = Analysis(outcome.program, outcome.layout, faults, False)
        if not faults.kept:  # which only its budget could cause
            return outcome._replace(analysis=analysis)
    return outcome


def _find(
    sections: Sections, report: Report, outcome: Outcome, name: str
) -> tuple[Code, list[Function]]:
    code = open_code(sections, outcome)
    if code is None:
        raise Failed(f"there is no code to show: {report.findings[0].message}")
    if functions := _flow.functions_named(code, name):
        return code, functions
    names = [each for each, _ in code.symbols.names()]
    close = difflib.get_close_matches(name, names[:20_000], 3)
    advice = (
        f"did you mean {' or '.join(close)}?" if close else "an address such as 0x1040 works too"
    )
    raise Failed(f"no function is named '{name}'{'' if names else ' (no symbols)'}; {advice}")


def _knowledge(code: Code, function: Function) -> dict[int, str]:
    program = code.program
    known: dict[int, str] = {}
    first = function.start
    while first > 0 and not program.starts_block(first):  # it may be entered by falling through
        first -= 1

    def visit(at: int) -> None:
        """The last call is for the next block's start, which that block's own replay corrects."""
        shape = program.shape_at(at)
        if shape is not None and function.start <= at < function.end:
            known[at] = "; ".join(_census.knowledge(code, shape, at))

    for at, _ in code.instructions(first, function.end):
        if program.starts_block(at):
            code.analysis.replay(at, visit)
    return known
