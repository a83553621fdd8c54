"""SARIF 2.1.0, as GitHub code scanning wants it: one result for each problem."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

from occlum_verify.common.escape import printable
from occlum_verify.common.version import VERSION
from occlum_verify.explain import Rule, rules
from occlum_verify.reports import _results
from occlum_verify.reports._results import Result
from occlum_verify.reports._text import error_line
from occlum_verify.verifier.report import Finding, Step

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_RELATED_LOCATIONS = 100  # code scanning shows no more


def to_sarif(results: Sequence[Result]) -> dict[str, Any]:
    errors = [
        {"level": "error", "message": _message([error_line(result)])}
        for result in results
        if result.error is not None
    ]
    driver = {
        "name": "occlum-verify",
        "version": VERSION,
        "semanticVersion": VERSION,
        "rules": [_rule(rule) for rule in rules().values()],
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": not errors, "toolExecutionNotifications": errors}],
        "results": [entry for result in results for entry in _entries(result)],
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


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


def _entries(result: Result) -> Iterator[dict[str, Any]]:
    if result.report is None:
        return
    binary = _results.anchor(result.path, None)[0]
    seen: Counter[str] = Counter()
    for problem in _results.problems(result.report.findings):
        first = problem[0]
        # No address and no line: an alert keeps its identity when the code around it moves.
        identity = ascii((binary, first.rule, first.symbol))
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        seen[digest] += 1
        entry: dict[str, Any] = {
            "ruleId": first.rule,
            "level": "error",
            "message": _message(_results.prose(result.path, problem)),
            "analysisTarget": {"uri": _uri(binary)},
            "locations": [_location(result.path, first)],
            "partialFingerprints": {"primaryLocationLineHash": f"{digest}:{seen[digest]}"},
            "occurrenceCount": len(problem),
        }
        if len(problem) > 1:
            entry["relatedLocations"] = [
                {"id": number, **_location(result.path, each), "message": _message([each.message])}
                for number, each in enumerate(problem[1 : 1 + _RELATED_LOCATIONS], 1)
            ]
        if first.trace:
            steps = [
                {**_location(result.path, step), "message": _message([step.instruction, step.note])}
                for step in first.trace
            ]
            entry["codeFlows"] = [
                {"threadFlows": [{"locations": [{"location": s} for s in steps]}]}
            ]
        yield entry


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
