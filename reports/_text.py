"""The report for people."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from occlum_verify.common.escape import printable
from occlum_verify.reports import _results
from occlum_verify.reports._results import Result, count
from occlum_verify.verifier.report import Finding, Report, Source, Step

RED, GREEN, BLUE, CYAN, BOLD, DIM = "1;31", "1;32", "1;34", "1;36", "1", "2"

_PROBLEMS_SHOWN = 20
_ECHOES_SHOWN = 5
_ONE_LINE_RULES = (
    "not-elf",
    "wrong-elf-kind",
    "malformed-elf",
    "not-sandboxed",
    "untrusted-signature",
)
_SOURCE_SUFFIXES = (".c", ".h", ".s", ".S", ".inc", ".cc", ".cpp", ".hpp")
_SOURCE_BYTES = 16 << 20


@dataclass(frozen=True, kw_only=True)
class Style:
    colour: bool = False
    everything: bool = False  # every finding in full, with no grouping and no limit
    quote_source: bool = False  # read source lines from beneath the working directory

    def paint(self, code: str, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.colour else text


def render_text(results: Sequence[Result], style: Style, *, skipped: int = 0) -> str:
    """Every file's report, then a summary. `error_line` words the files that have none."""
    lines: list[str] = []
    for result in results:
        if result.report is not None:
            lines += _file(result, result.report, style)
    if len(results) > 1 or skipped:
        totals = _results.tally(results)
        summary = f"{count(len(results), 'file')}: {totals['approved']:,} approved"
        summary += f", {totals['rejected']:,} rejected"
        summary += f", {count(totals['errors'], 'error')}" if totals["errors"] else ""
        summary += f" (skipped {count(skipped, 'other file')})" if skipped else ""
        lines.append(style.paint(BOLD, summary))
    return "".join(line + "\n" for line in lines)


def error_line(result: Result) -> str:
    return printable(f"{result.path}: {result.error}" if result.path else f"{result.error}")


def _file(result: Result, report: Report, style: Style) -> Iterator[str]:
    path = printable(result.path)
    verdict = f"{path}: {style.paint(GREEN if report.approved else RED, report.verdict)}"
    if len(report.findings) == 1 and report.findings[0].rule in _ONE_LINE_RULES:
        yield f"{verdict}: {printable(f'{report.findings[0].message} [{report.findings[0].rule}]')}"
        return
    groups = _results.problems(report.findings)
    shown = [[each] for each in report.findings] if style.everything else groups[:_PROBLEMS_SHOWN]
    for problem in shown:
        yield from _problem(path, problem, style)
        yield ""
    if not style.everything and len(groups) > len(shown):
        for problem in groups[len(shown) :]:
            title = style.paint(RED, f"error[{printable(problem[0].rule)}]")
            yield f"{title}: {printable(_results.headline(problem))}: {_brief(problem[0])}"
        yield ""
    if report.profile:
        verdict += f" ({printable(report.profile)} profile, policy {report.policy_version})"
    yield verdict if report.approved else f"{verdict}: {_results.problem_count(report)}"
    yield from (f"{path}: {printable(note)}" for note in result.notes)
    if report.findings:
        rule = printable(report.findings[0].rule)
        yield style.paint(DIM, f"For more about a rule, run `occlum-verify --explain {rule}`.")


def _problem(path: str, problem: Sequence[Finding], style: Style) -> Iterator[str]:
    first = problem[0]
    width = len(str(first.source.line)) if first.source else 1
    bar = style.paint(BLUE, " " * width + " |")

    def remark(name: str, text: str) -> str:
        return f"{style.paint(BLUE, ' ' * width + ' =')} {style.paint(BOLD, name + ':')} {text}"

    title = style.paint(RED, f"error[{printable(first.rule)}]")
    yield title + style.paint(BOLD, f": {printable(_results.headline(problem))}")
    where = f"{path}: {printable(_results.place(first))}" if first.address is not None else path
    if first.source:
        where = f"{printable(_results.source_place(first.source))}, in {where}"
    yield f"{style.paint(BLUE, ' ' * width + '-->')} {where}, stage {first.stage}"
    quoted = _quote(first.source) if first.source and style.quote_source else None
    if first.source and quoted:
        yield bar
        yield f"{style.paint(BLUE, f'{first.source.line} |')} {quoted}"
    if steps := _results.context(first):
        yield bar
        yield from (f"{bar} {line}" for line in _context(first, steps, style))
        yield bar
    elif first.cause:
        yield remark("note", printable(first.message))
    for name, text in (("known", first.known), ("needed", first.needed)):
        if text:
            yield remark(name, printable(text))
    if first.trace:
        yield remark("path", _results.trace_title(first))
        yield from (f"{bar} {line}" for line in _trace(first.trace, style))
    if len(problem) > 1:
        yield remark("note", f"the same cause gives {printable(_results.other_findings(problem))}")
        yield from (f"{bar} {_brief(each)}" for each in problem[1 : 1 + _ECHOES_SHOWN])
        if len(problem) > 1 + _ECHOES_SHOWN:
            yield f"{bar} ... (--all shows every finding)"
    if first.hint:
        yield remark("help", printable(first.hint))


def _brief(finding: Finding) -> str:
    parts = [_results.place(finding), finding.instruction]
    parts.append(_results.source_place(finding.source) if finding.source else None)
    return printable("  ".join(filter(None, parts)))


def _context(finding: Finding, steps: Sequence[Step], style: Style) -> Iterator[str]:
    width = max(len(f"{step.address:#x}") for step in steps)
    for step in steps:
        address, text = f"{step.address:#{width}x}", printable(step.instruction)
        if step.address != finding.address:
            yield f"{style.paint(DIM, address)}  {text}"
            continue
        yield f"{address}  {style.paint(BOLD, text)}"
        label = f" {printable(finding.message)}" if finding.cause else ""
        yield " " * (width + 2) + style.paint(RED, "^" * len(text) + label)


def _trace(steps: Sequence[Step], style: Style) -> Iterator[str]:
    address_width = max(len(f"{step.address:#x}") for step in steps)
    text_width = min(max(len(printable(step.instruction)) for step in steps), 48)
    for step in steps:
        line = f"{style.paint(DIM, f'{step.address:#{address_width}x}')}  "
        line += printable(step.instruction).ljust(text_width)
        if step.note:
            line += "  " + style.paint(CYAN, printable(step.note))
        if step.source:
            line += "  " + style.paint(DIM, f"({printable(_results.source_place(step.source))})")
        yield line.rstrip()


def _quote(source: Source) -> str | None:
    """The text of a source line.

    The binary chooses the name, and reports end up in public logs, so this reads nothing but
    source files beneath the working directory.
    """
    try:
        file = os.path.realpath(_results.source_path(source))
        beneath = file.startswith(os.path.join(os.getcwd(), ""))
        if not (beneath and file.endswith(_SOURCE_SUFFIXES) and os.path.isfile(file)):
            return None
        lines = _lines_of(file)
    except (OSError, ValueError):
        return None
    if not 0 < source.line <= len(lines):
        return None
    return printable(lines[source.line - 1][:200].decode(errors="replace").expandtabs(4).rstrip())


@lru_cache(maxsize=4)
def _lines_of(file: str) -> list[bytes]:
    with open(file, "rb") as stream:
        return stream.read(_SOURCE_BYTES).removeprefix(b"\xef\xbb\xbf").split(b"\n")
