"""The report as one page that has no script and loads nothing.

This only formats plain data. Whatever parses the binary is in `_survey`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from occlum_verify.common.escape import markup
from occlum_verify.common.version import VERSION
from occlum_verify.explain import rules
from occlum_verify.reports import _results
from occlum_verify.reports._results import Result, count
from occlum_verify.verifier.report import Finding, Report, Step

_PROBLEMS_IN_FULL = 100
_ECHOES_SHOWN = 50
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render_html(result: Result, survey: dict[str, Any] | None = None) -> str:
    """Without a survey, the page has the verdict and the findings only."""
    report = result.report
    verdict = "error" if report is None else report.verdict
    detail = result.error or "" if report is None else _detail(report)
    with open(os.path.join(os.path.dirname(__file__), "report.css"), encoding="utf-8") as stream:
        style = stream.read()
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{markup(result.path)}: {verdict}</title><style>{style}</style></head><body><main>",
        f'<header class="{verdict}"><span id="verdict">{verdict}</span>',
        f"<div><h1>{markup(result.path)}</h1><p>{markup(detail)}</p></div></header>",
    ]
    if survey is not None:
        parts += _overview(survey)
    if report is not None and report.findings:
        parts += _findings(report)
    if survey is not None and survey["graphs"]:
        parts += _graphs(survey)
    parts.append(f"<footer>occlum-verify {VERSION}</footer></main></body></html>\n")
    return "\n".join(parts)


def _detail(report: Report) -> str:
    if report.approved:
        return f"Obeys the sandbox policy in the {report.profile} profile."
    profile = f" in the {report.profile} profile" if report.profile else ""
    return f"Breaks the sandbox policy{profile}: {_results.problem_count(report)}."


def _overview(survey: dict[str, Any]) -> Iterator[str]:
    if survey["counts"]:
        yield '<ul id="counts">'
        for name, number in survey["counts"].items():
            yield f"<li><b>{number:,}</b>{markup(_results.COUNT_TITLES.get(name, name))}</li>"
        yield "</ul>"
    if survey["memory"]:
        yield '<section id="memory"><h2>Memory map</h2><ol>'
        for part in survey["memory"]:
            size = part["end"] - part["start"]
            yield (
                f'<li class="{markup(part["kind"])}" style="flex-grow:{size.bit_length() ** 2}">'
                f"<b>{markup(part['kind'])}</b> <code>{markup(part['flags'])}</code><br>"
                f"<code>{part['start']:#x}</code> &middot; {_results.byte_size(size)}</li>"
            )
        yield "</ol></section>"
    yield '<dl id="facts">'
    for name, text in _results.facts(survey):
        yield f"<div><dt>{markup(name)}</dt><dd>{markup(text)}</dd></div>"
    yield "</dl>"


def _findings(report: Report) -> Iterator[str]:
    groups = _results.problems(report.findings)
    yield '<section id="findings"><h2>Findings</h2>'
    for problem in groups[:_PROBLEMS_IN_FULL]:
        yield from _problem(problem)
    if rest := [problem[0] for problem in groups[_PROBLEMS_IN_FULL:]]:
        yield from _table(count(len(rest), "more problem"), rest)
    yield "</section>"


def _problem(problem: Sequence[Finding]) -> Iterator[str]:
    first = problem[0]
    where = [_results.source_place(first.source) if first.source else "", _results.place(first)]
    yield f'<article><h3><code class="rule">{markup(first.rule)}</code> '
    yield f"{markup(_results.headline(problem))}</h3>"
    yield f'<p class="where">{" &middot; ".join(markup(each) for each in where if each)}'
    yield f'<span class="stage">stage {first.stage:d}</span></p><div class="listings">'
    context = first.context
    if not context and first.address is not None and first.instruction:
        context = (Step(address=first.address, instruction=first.instruction),)
    if context:
        yield from _listing("Around the fault", context, first)
    if first.trace:
        title = _results.trace_title(first).capitalize()
        yield from _listing(title, first.trace, first)
    yield "</div><dl>"
    remarks = {"Fault": first.cause and first.message, "Known": first.known, "Needed": first.needed}
    for name, text in {**remarks, "Help": first.hint}.items():
        if text:
            yield f'<dt>{name}</dt><dd class="{name.lower()}">{_prose(text)}</dd>'
    yield "</dl>"
    if len(problem) > 1:
        title = f"{count(len(problem) - 1, 'more finding')} with this cause"
        yield from _table(title, problem[1 : 1 + _ECHOES_SHOWN], len(problem) - 1 - _ECHOES_SHOWN)
    if rule := rules().get(first.rule):
        yield "<details><summary>Why this rule exists</summary>"
        yield f"<p>{_prose(rule.rule)}</p><p>{_prose(rule.why)}</p></details>"
    yield "</article>"


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", markup(text))


def _listing(title: str, steps: Sequence[Step], finding: Finding) -> Iterator[str]:
    yield f'<table class="listing"><caption>{title}</caption>'
    for step in steps:
        mark = "fault" if step.address == finding.address else "path" if step.note else "plain"
        source = _results.source_place(step.source) if step.source else ""
        yield (
            f'<tr class="{mark}"><td class="address">{step.address:x}</td>'
            f'<td>{markup(step.instruction)}</td><td class="note">{markup(step.note or "")}</td>'
            f'<td class="address">{markup(source)}</td></tr>'
        )
    yield "</table>"


def _table(title: str, findings: Sequence[Finding], left_out: int = 0) -> Iterator[str]:
    yield f'<details><summary>{title}</summary><table class="listing">'
    for finding in findings:
        source = _results.source_place(finding.source) if finding.source else ""
        cells = (finding.rule, _results.place(finding), finding.instruction or finding.message)
        yield f"<tr>{''.join(f'<td>{markup(cell)}</td>' for cell in (*cells, source))}</tr>"
    note = f"<p>The JSON report has the other {left_out:,}.</p>" if left_out > 0 else ""
    yield f"</table>{note}</details>"


def _graphs(survey: dict[str, Any]) -> Iterator[str]:
    from occlum_verify.reports._html.svg import draw_graph

    yield '<section id="graphs"><h2>Control flow</h2><p class="legend">'
    yield '<span class="fault">the fault</span> <span class="path">the path that leads to it</span>'
    yield "</p>"
    for number, graph in enumerate(survey["graphs"]):
        shown, total = len(graph["blocks"]), graph["total_blocks"]
        part = count(total, "block") if shown == total else f"{shown:,} of {total:,} blocks"
        yield f"<figure><figcaption><code>{markup(graph['name'])}</code> <span>{part}</span>"
        yield f'</figcaption><div class="canvas">{draw_graph(graph, number)}</div></figure>'
    if survey["graphs_omitted"]:
        others = count(survey["graphs_omitted"], "more faulty function")
        yield f"<p>Not drawn: {others}. <code>occlum-inspect --cfg NAME</code> exports any.</p>"
    yield "</section>"
