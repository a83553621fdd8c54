"""The report formats. Each imports what it needs when it is used, to keep start-up short."""

import os
from collections.abc import Sequence
from typing import Any

from occlum_verify.common.escape import printable
from occlum_verify.common.version import VERSION
from occlum_verify.disasm import policy
from occlum_verify.reports import _results
from occlum_verify.reports._results import Result
from occlum_verify.reports._text import Style, error_line, render_text

JSON_VERSION = 1


def render(format: str, results: Sequence[Result]) -> str:
    """A whole report. It reads no file, and has no colour."""
    if format == "text":
        return render_text(results, Style()) + error_text(results)
    if format == "junit":
        return _junit(results)
    if format == "github":
        return _github(results)
    if format == "sarif":
        from occlum_verify.reports._sarif import render_sarif

        return render_sarif(results)
    if format == "json":
        import json

        return json.dumps(to_json(results), indent=2) + "\n"
    raise ValueError(f"unknown report format {format!r}")


def render_html(result: Result, survey: dict[str, Any] | None = None) -> str:
    """One page. Without a survey, it has the verdict and the findings only."""
    from occlum_verify.reports._html import page

    return page.render_html(result, survey)


def render_rule(name: str) -> str:
    """The reference entry for a rule or, for the empty name, the list of rules."""
    from occlum_verify.reports import _rules

    return _rules.explain(name)


def format_of(file: str) -> str:
    """The format that a report's file name suggests."""
    if file.endswith((".sarif", ".sarif.json")):
        return "sarif"
    return {".json": "json", ".xml": "junit"}.get(os.path.splitext(file)[1], "text")


def error_text(results: Sequence[Result]) -> str:
    return "".join(f"error: {error_line(each)}\n" for each in results if each.error is not None)


def to_json(results: Sequence[Result]) -> dict[str, Any]:
    from occlum_verify.verifier import VERIFIER_REVISION

    versions = [each.report.policy_version for each in results if each.report is not None]
    return {
        "version": JSON_VERSION,
        "tool": {
            "name": "occlum-verify",
            "version": VERSION,
            # Clients that know only policy 1 take no report unless this is 1.
            "policy_version": max(versions, default=1),
            "max_policy_version": policy.VERSION,
            "verifier_revision": VERIFIER_REVISION,
        },
        "results": [each.to_dict() for each in results if each.report is not None],
        "errors": [
            {"path": each.path or None, "message": each.error}
            for each in results
            if each.error is not None
        ],
        "summary": _results.tally(results),
    }


def _junit(results: Sequence[Result]) -> str:
    """One test case a file, so that a file keeps its history as it fails and passes."""
    from xml.etree import ElementTree

    totals = _results.tally(results)
    numbers = {
        "name": "occlum-verify",
        "tests": str(len(results)),
        "failures": str(totals["rejected"]),
        "errors": str(totals["errors"]),
    }
    root = ElementTree.Element("testsuites", numbers)
    suite = ElementTree.SubElement(root, "testsuite", numbers, skipped="0")
    properties = ElementTree.SubElement(suite, "properties")  # the schemas allow a case none
    for result in results:
        name = printable(result.path) or "occlum-verify"
        case = ElementTree.SubElement(suite, "testcase", classname="occlum-verify", name=name)
        for term, value in _results.terms(result.report).items():
            text = printable(str(value))
            ElementTree.SubElement(properties, "property", name=f"{name}:{term}", value=text)
        if result.error is not None:
            ElementTree.SubElement(case, "error", message=printable(result.error))
        elif result.report is not None and not result.report.approved:
            failure = ElementTree.SubElement(case, "failure")
            for problem in _results.problems(result.report.findings)[:1]:
                failure.set("type", printable(problem[0].rule))
                failure.set("message", printable(_results.headline(problem)))
            failure.text = render_text([result], Style())
    if not len(properties):
        suite.remove(properties)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _github(results: Sequence[Result]) -> str:
    """Workflow commands, which GitHub Actions shows as annotations, and then the plain report."""

    def value(text: str) -> str:
        return printable(text).replace("%", "%25")

    def attribute(text: str) -> str:
        return value(text).replace(":", "%3A").replace(",", "%2C")

    lines = []
    for result in results:
        for problem in _results.problems(() if result.report is None else result.report.findings):
            file, line = _results.anchor(result.path, problem[0].source)
            title = attribute(f"occlum-verify: {problem[0].rule}")
            message = "%0A".join(map(value, _results.prose(result.path, problem)))
            lines.append(f"::error file={attribute(file)},line={line},title={title}::{message}\n")
        if result.error is not None:
            lines.append(f"::error title=occlum-verify::{value(error_line(result))}\n")
    return "".join(lines) + render_text(results, Style())
