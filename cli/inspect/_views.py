"""What occlum-inspect prints: the overview, a function's listing, and its graph in DOT."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from occlum_verify import reports
from occlum_verify.common.escape import printable
from occlum_verify.reports import BLUE, BOLD, CYAN, DIM, GREEN, RED, Style
from occlum_verify.verifier import Report

if TYPE_CHECKING:
    from occlum_verify.explain import Listing

_DOT_COLOURS = {"fault": ', color="#c0202e", penwidth=2', "path": ', color="#b36b00", penwidth=2'}


def overview(path: str, report: Report, survey: dict[str, Any], style: Style) -> Iterator[str]:
    verdict = style.paint(GREEN if report.approved else RED, report.verdict)
    if survey["counts"] is None:
        verdict += f": {printable(report.findings[0].message)}"
    elif not report.approved:
        verdict += f": {reports.problem_count(report)} (occlum-verify explains them)"
    yield style.paint(BOLD, printable(path))
    yield f"  {'verdict':13}{verdict}"
    terms = [("profile", report.profile or "none")]
    terms += [("policy", str(report.policy_version))] if report.profile else []
    for name, text in [*terms, *reports.facts(survey)]:
        yield f"  {name:13}{printable(text)}"
    if survey["memory"]:
        yield style.paint(BOLD, "layout")
    for part in survey["memory"]:
        span = f"{part['start']:#010x} to {part['end']:#010x}"
        size = reports.byte_size(part["end"] - part["start"])
        yield f"  {part['kind']:7}{span}  {part['flags']}  {size}"
    if survey["counts"]:
        yield style.paint(BOLD, "reachable code")
        for name, number in survey["counts"].items():
            yield f"  {number:11,}  {reports.COUNT_TITLES.get(name, name)}"


def vault(functions: dict[str, int], style: Style) -> Iterator[str]:
    yield style.paint(BOLD, "vault guards")
    for name, number in functions.items():
        yield f"  {number:11,}  {printable(name)}"
    if not functions:
        yield f"  {0:11}"


def listing(function: "Listing", style: Style) -> Iterator[str]:
    span = f"{function.start:#x} to {function.end:#x}"
    yield f"{style.paint(BOLD, printable(function.name))} ({span})"
    if not function.rows:
        yield "  no path from a label reaches this code"
    source = None
    for row in function.rows:
        if row.source is not None and row.source != source:
            source = row.source
            yield style.paint(BLUE, f"  {printable(reports.source_place(source))}")
        remarks = [style.paint(CYAN, row.known)] if row.known else []
        remarks += [style.paint(RED, f"error[{row.fault}]")] if row.fault else []
        target = ">" if row.starts_block else " "
        line = f"  {style.paint(DIM, f'{row.address:#x}')} {target} {printable(row.text):40}"
        yield f"{line}  {'  '.join(remarks)}".rstrip()


def dot(graph: dict[str, Any]) -> Iterator[str]:
    yield f'digraph "{_quoted(graph["name"])}" {{'
    yield '  node [shape=box, fontname="monospace"];'
    for block in graph["blocks"]:
        # Many strings, since Graphviz limits the length of one.
        label = " +\n    ".join(f'"{_dot_row(line)}\\l"' for line in block["lines"])
        marks = {line["mark"] for line in block["lines"]}
        colour = next((colour for mark, colour in _DOT_COLOURS.items() if mark in marks), "")
        yield f'  "{block["address"]:#x}" [label={label}{colour}];'
    for edge in graph["edges"]:
        colour = f" [{_DOT_COLOURS['path'].removeprefix(', ')}]" if edge["marked"] else ""
        yield f'  "{edge["from"]:#x}" -> "{edge["to"]:#x}"{colour};'
    yield "}"


def _dot_row(line: dict[str, Any]) -> str:
    note = f"  <- {line['note']}" if line["note"] else ""
    return _quoted(f"{line['address']:#x}  {line['text']}{note}")


def _quoted(text: str) -> str:
    """Graphviz reads backslash escapes and HTML entities even within quotes."""
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
