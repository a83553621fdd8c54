"""One function, as an annotated listing or as a graph in DOT."""

import difflib
from collections.abc import Iterator

from occlum_verify.common.errors import Failed
from occlum_verify.common.escape import printable
from occlum_verify.explain import _census, _flow
from occlum_verify.explain._code import Code
from occlum_verify.explain._dwarf import find_lines
from occlum_verify.explain._flow import Function
from occlum_verify.explain._sections import Sections
from occlum_verify.reports import BLUE, BOLD, CYAN, DIM, RED, Style, source_place
from occlum_verify.verifier.report import Report

_RED, _AMBER = "#c0202e", "#b36b00"


def find_functions(code: Code, name: str) -> list[Function]:
    if functions := _flow.functions_named(code, name):
        return functions
    names = [each for each, _ in code.symbols.names()]
    close = difflib.get_close_matches(name, names[:20_000], 3)
    advice = (
        f"did you mean {' or '.join(close)}?" if close else "an address such as 0x1040 works too"
    )
    raise Failed(f"no function is named '{name}'{'' if names else ' (no symbols)'}; {advice}")


def listing(
    code: Code, sections: Sections, report: Report, function: Function, style: Style
) -> Iterator[str]:
    program, base = code.program, code.program.address
    marks = _flow.marks_of(code, report, function)
    shapes = dict(code.instructions(function.start, function.end))
    known = _knowledge(code, function)
    positions = sorted({*shapes, *marks.faults})
    lines = find_lines(sections, [base + at for at in positions])

    span = f"{base + function.start:#x} to {base + function.end:#x}"
    yield f"{style.paint(BOLD, printable(function.name))} ({span})"
    if not positions:
        yield "  no path from a label reaches this code"
    source = None
    for at in positions:
        if base + at in lines and lines[base + at].source != source:
            source = lines[base + at].source
            yield style.paint(BLUE, f"  {printable(source_place(source))}")
        remarks = [style.paint(CYAN, known[at])] if known.get(at) else []
        remarks += [style.paint(RED, f"error[{marks.faults[at]}]")] if at in marks.faults else []
        target = ">" if program.starts_block(at) else " "
        line = f"  {style.paint(DIM, f'{base + at:#x}')} {target} {printable(code.text(at)):40}"
        yield f"{line}  {'  '.join(remarks)}".rstrip()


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


def dot(code: Code, report: Report, function: Function) -> Iterator[str]:
    marks = _flow.marks_of(code, report, function)
    graph = _flow.graph_of(code, function, marks)
    base = code.program.address
    yield f'digraph "{_quoted(function.name)}" {{'
    yield '  node [shape=box, fontname="monospace"];'
    for start, positions in _flow.blocks_of(graph).items():
        rows = []
        for at in positions:
            note = marks.faults.get(at) or marks.path.get(at)
            rows.append(_quoted(f"{base + at:x}  {code.text(at)}{f'  <- {note}' if note else ''}"))
        label = " +\n    ".join(f'"{row}\\l"' for row in rows)  # Graphviz limits a string's length
        colour = ""
        if not marks.faults.keys().isdisjoint(positions):
            colour = f', color="{_RED}", penwidth=2'
        elif not marks.path.keys().isdisjoint(positions):
            colour = f', color="{_AMBER}", penwidth=2'
        yield f'  "{base + start:#x}" [label={label}{colour}];'
    for source, target in graph.edges:
        colour = f' [color="{_AMBER}", penwidth=2]' if graph[source][target]["marked"] else ""
        yield f'  "{base + source:#x}" -> "{base + target:#x}"{colour};'
    yield "}"


def _quoted(text: str) -> str:
    """Graphviz reads backslash escapes and HTML entities even within quotes."""
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
