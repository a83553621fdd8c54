"""SARIF 2.1.0, as GitHub code scanning wants it: one result for each problem."""

import bisect
import hashlib
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from occlum_verify.common.escape import printable
from occlum_verify.common.version import VERSION
from occlum_verify.explain import Rule, rules
from occlum_verify.reports import _results
from occlum_verify.reports._results import Result, count
from occlum_verify.reports._text import error_line
from occlum_verify.verifier.report import Finding, Step

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)

# Past these three GitHub drops what it likes, and from 25,000 results on it refuses the file.
_RESULTS, _LOCATIONS, _FLOW_STEPS = 5_000, 100, 1_000
_GZIPPED_BYTES = 9_000_000  # it refuses 10 MB, and the uploader compresses in its own way
_FILES_NAMED = 20


class _Rejected(NamedTuple):
    path: str
    problems: list[list[Finding]]
    omitted: int  # findings that the verifier only counted


def render_sarif(results: Sequence[Result]) -> str:
    """Cut down until GitHub takes it: first the paths and related places, then results."""
    files = [
        _Rejected(each.path, _results.problems(each.report.findings), each.report.omitted)
        for each in results
        if each.report is not None and each.report.findings
    ]
    errors = [_notice("error", error_line(each)) for each in results if each.error is not None]
    room, detailed = min(_RESULTS, sum(len(file.problems) for file in files)), True
    while True:
        log = _log(files, errors, room, detailed)
        if detailed:
            log["runs"][0]["artifacts"] = _artifacts(results)
        text = json.dumps(log, indent=2) + "\n"
        fits = len(text) <= _GZIPPED_BYTES or len(zlib.compress(text.encode())) <= _GZIPPED_BYTES
        if fits or (room <= 1 and not detailed):
            return text
        room, detailed = room if detailed else room // 2, False


def _artifacts(results: Sequence[Result]) -> list[dict[str, Any]]:
    """Each file's profile and policy, an approved file's too. SARIF allows no entry twice."""
    judged = (
        (_uri(_results.anchor(each.path, None)[0]), tuple(_results.terms(each.report).items()))
        for each in results
        if each.report is not None
    )
    return [
        {"location": {"uri": uri}, "roles": ["analysisTarget"], "properties": dict(terms)}
        for uri, terms in dict.fromkeys(judged)
    ]


def _log(
    files: list[_Rejected], errors: list[dict[str, Any]], room: int, detailed: bool
) -> dict[str, Any]:
    listed, rest = (files, []) if len(files) <= room else (files[: room - 1], files[room - 1 :])
    share = 1 if rest else _share([len(file.problems) for file in files], room)
    entries = [entry for file in listed for entry in _entries(file, share, detailed)]
    left_out = sum(len(file.problems) for file in files) - len(entries)
    if rest:
        entries.append(_entry_for_all(rest))

    cuts = [count(left_out, "problem")] if left_out else []
    cuts += [] if detailed else ["the list of files, all code flows and related locations"]
    notices = list(errors)
    if cuts:
        text = f"Left out to fit GitHub's limits: {', and '.join(cuts)}. The JSON report has them."
        notices.append(_notice("warning", text))
    driver = {
        "name": "occlum-verify",
        "version": VERSION,
        "semanticVersion": VERSION,
        "rules": [_rule(rule) for rule in rules().values()],
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": not errors, "toolExecutionNotifications": notices}],
        "results": entries,
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _share(wanted: list[int], room: int) -> int:
    """The most results that each file may have, so that together they fit."""
    shares = range(1, max(wanted, default=0) + 1)
    return bisect.bisect(shares, room, key=lambda share: sum(min(share, n) for n in wanted))


def _notice(level: str, text: str) -> dict[str, Any]:
    return {"level": level, "message": _message([text])}


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.name,
        "name": rule.name.title().replace("-", ""),
        "shortDescription": {"text": rule.title},
        "fullDescription": {"text": rule.rule},
        "help": {"text": f"{rule.why}\n\nTo fix it: {rule.hint}."},
        "defaultConfiguration": {"level": "error"},
        "properties": {"tags": ["security"], "precision": "very-high", "stage": rule.stage},
    }


def _entries(file: _Rejected, share: int, detailed: bool) -> Iterator[dict[str, Any]]:
    binary = _results.anchor(file.path, None)[0]
    seen: Counter[str] = Counter()
    kept = file.problems[:share]
    for problem in kept:
        first = problem[0]
        # No address and no line: an alert keeps its identity when the code around it moves.
        identity = ascii((binary, first.rule, first.symbol))
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        seen[digest] += 1
        lines = _results.prose(file.path, problem)
        if problem is kept[-1]:
            lines += _not_listed(file, len(kept))
        yield {
            "ruleId": first.rule,
            "level": "error",
            "message": _message(lines),
            "analysisTarget": {"uri": _uri(binary)},
            "locations": [_location(file.path, first)],
            "partialFingerprints": {"primaryLocationLineHash": f"{digest}:{seen[digest]}"},
            "occurrenceCount": len(problem),
            **(_details(file.path, problem) if detailed else {}),
        }


def _not_listed(file: _Rejected, kept: int) -> Iterator[str]:
    if more := len(file.problems) - kept:
        yield f"left out of this report: {count(more, 'more problem')} in {file.path}"
    if file.omitted:
        yield f"counted but not listed: {count(file.omitted, 'more finding')} in {file.path}"


def _details(path: str, problem: list[Finding]) -> dict[str, Any]:
    details: dict[str, Any] = {}
    if len(problem) > 1:
        details["relatedLocations"] = [
            {"id": number, **_location(path, each), "message": _message([each.message])}
            for number, each in enumerate(problem[1:_LOCATIONS], 1)
        ]
    if trace := problem[0].trace[-_FLOW_STEPS:]:
        steps = [
            {**_location(path, step), "message": _message([step.instruction, step.note])}
            for step in trace
        ]
        details["codeFlows"] = [{"threadFlows": [{"locations": [{"location": s} for s in steps]}]}]
    return details


def _entry_for_all(files: list[_Rejected]) -> dict[str, Any]:
    """One result for the rejected files that have no room for their own."""
    names = [printable(file.path) for file in files]
    lines = [f"{count(len(files), 'more file')} rejected, with no room in this report:"]
    lines += names[:_FILES_NAMED] + (["..."] if len(names) > _FILES_NAMED else [])
    first = files[0].problems[0][0]
    return {
        "ruleId": first.rule,
        "level": "error",
        "message": _message(lines),
        "locations": [_location(files[0].path, first)],
        "partialFingerprints": {"primaryLocationLineHash": "more-rejected-files:1"},
        "properties": {"rejectedFiles": names},
    }


def _location(path: str, at: Finding | Step) -> dict[str, Any]:
    file, line = _results.anchor(path, at.source)
    physical: dict[str, Any] = {
        "artifactLocation": {"uri": _uri(file)},
        "region": {"startLine": line},
    }
    if at.address is not None and at.address < 1 << 53:
        physical["address"] = {"absoluteAddress": at.address}
    location: dict[str, Any] = {"physicalLocation": physical}
    if at.symbol:
        location["logicalLocations"] = [{"name": printable(at.symbol), "kind": "function"}]
    return location


def _uri(file: str) -> str:
    return quote(file, errors="backslashreplace")


def _message(lines: Iterable[str | None]) -> dict[str, str]:
    """In SARIF's plain text, "[a](b)" is a link and "{0}" a placeholder."""
    text = "\n".join(printable(line) for line in lines if line)
    text = re.sub(r"[\\\[\]]", r"\\\g<0>", text)
    return {"text": text.replace("{", "{{").replace("}", "}}")}
