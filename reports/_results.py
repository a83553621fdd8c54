"""What became of each file, and the wording that all report formats share."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from occlum_verify.verifier.report import Finding, Report, Source, Step

COUNT_TITLES = {
    "gs_operands": "%gs operands",
    "stack_checks_unneeded": "checks made unnecessary on the stack",
    "other_checks_unneeded": "checks made unnecessary elsewhere",
}


@dataclass(frozen=True, kw_only=True)
class Result:
    """One file's report, or why there is none, or both: an approved file may fail to be signed.

    `extra` holds further JSON fields, such as where the signed file went.
    """

    path: str
    report: Report | None = None
    error: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # the same for people

    @property
    def status(self) -> int:
        """The exit status that this file alone would give."""
        if self.error is not None or self.report is None:
            return 2
        return 0 if self.report.approved else 1

    def to_dict(self) -> dict[str, Any]:
        """An entry of `results` or, if there is no report, of `errors`."""
        if self.report is None:
            return {"path": self.path, "message": self.error}
        findings = self.report.findings
        grouped = [
            {"title": headline([findings[numbers[0]]]), "findings": numbers}
            for numbers in _by_cause(findings)
        ]
        return {"path": self.path, **self.report.to_dict(), "problems": grouped, **self.extra}

    @classmethod
    def from_dict(cls, value: object) -> Self:
        """Reads an entry of `results`. Raises ValueError if it is none."""
        report = Report.from_dict(value)
        if not isinstance(value, dict) or not isinstance(value.get("path"), str):
            raise ValueError("not a report: the field 'path' is missing or of the wrong type")
        own = {"path", "verdict", "profile", "policy_version", "findings", "omitted", "problems"}
        extra = {name: item for name, item in value.items() if name not in own}
        return cls(path=value["path"], report=report, extra=extra)


def exit_status(results: Sequence[Result]) -> int:
    return max((result.status for result in results), default=2)


def tally(results: Sequence[Result]) -> dict[str, int]:
    statuses = [result.status for result in results]
    return {name: statuses.count(n) for n, name in enumerate(("approved", "rejected", "errors"))}


def terms(report: Report | None) -> dict[str, str | int]:
    """What the file was judged under, if its note could be read."""
    if report is None or report.profile is None:
        return {}
    return {"profile": report.profile, "policy_version": report.policy_version}


def problems(findings: Sequence[Finding]) -> list[list[Finding]]:
    """The findings grouped by cause, in the order of each group's first finding."""
    return [[findings[number] for number in numbers] for numbers in _by_cause(findings)]


def _by_cause(findings: Sequence[Finding]) -> list[list[int]]:
    groups: dict[str | int, list[int]] = {}
    for number, finding in enumerate(findings):
        groups.setdefault(finding.cause or number, []).append(number)
    return list(groups.values())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def place(finding: Finding) -> str:
    """Where in the binary a finding is, such as "main+0x14 (0x1014)". Empty for a whole file."""
    if finding.address is None:
        return ""
    if finding.symbol is None:
        return f"{finding.address:#x}"
    offset = f"+{finding.symbol_offset:#x}" if finding.symbol_offset else ""
    return f"{finding.symbol}{offset} ({finding.address:#x})"


def source_path(source: Source) -> str:
    """Relative to the working directory if the file lies beneath it, else as compiled."""
    whole = os.path.normpath(os.path.join(source.directory or "", source.file))
    try:
        here = os.path.join(os.getcwd(), "")
    except OSError:
        return source.file
    return whole.removeprefix(here) if whole.startswith(here) else os.path.normpath(source.file)


def source_place(source: Source) -> str:
    return f"{source_path(source)}:{source.line}"


def anchor(path: str, source: Source | None) -> tuple[str, int]:
    """The relative file and the line that a code host should mark: the source, else the binary."""
    if source is not None and source.line > 0:
        file = source_path(source)
        if not file.startswith(("/", "../")):
            return file, source.line
    try:
        return os.path.relpath(path), 1
    except (OSError, ValueError):
        return path.lstrip("/") or "-", 1


def headline(problem: Sequence[Finding]) -> str:
    return problem[0].cause or problem[0].message


def other_findings(problem: Sequence[Finding]) -> str:
    """Counts all but the first, by rule. Not escaped."""
    rules = Counter(finding.rule for finding in problem[1:])
    kinds = ", ".join(f"{number:,} {rule}" for rule, number in rules.most_common())
    return f"{count(len(problem) - 1, 'more finding')}: {kinds}"


def context(finding: Finding) -> Sequence[Step]:
    """The instructions around a finding or, where they are not known, its own."""
    if not finding.context and finding.address is not None and finding.instruction:
        return (Step(address=finding.address, instruction=finding.instruction),)
    return finding.context


def trace_title(finding: Finding) -> str:
    if finding.rule == "cross-check":
        return "how it escapes"
    return "how the proof was lost" if finding.stage == 4 else "how it is reached"


def prose(path: str, problem: Sequence[Finding]) -> list[str]:
    """A problem as a few lines without layout, for code hosts. Not escaped."""
    first = problem[0]
    lines = [headline(problem)]
    if first.cause:
        lines.append(f"{count(len(problem), 'finding')}; the first: {first.message}")
    where = f"in {path}" + (f" at {place(first)}" if place(first) else "")
    lines.append(f"{where}: {first.instruction}" if first.instruction else where)
    facts = (("known", first.known), ("needed", first.needed), ("help", first.hint))
    return lines + [f"{name}: {text}" for name, text in facts if text]


def problem_count(report: Report) -> str:
    total, groups = len(report.findings), len(problems(report.findings))
    text = count(groups, "problem")
    if total != groups:
        text += f", {count(total, 'finding')}"
    if report.omitted:
        text += f", and {count(report.omitted, 'more finding')} not listed"
    return text


def byte_size(size: int) -> str:
    for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> shift:
            return f"{size / (1 << shift):.1f}".removesuffix(".0") + f" {unit}"
    return count(size, "byte")


def facts(survey: dict[str, Any]) -> list[tuple[str, str]]:
    """What a survey says of the file as a whole, as names and texts."""
    pairs = [("size", byte_size(survey["size"])), ("SHA-256", survey["sha256"])]
    if survey["entry"] is not None:
        pairs.append(("entry point", f"{survey['entry']:#x}"))
    signature = survey["signature"]
    if signature is None:
        return [*pairs, ("signature", "none")]
    state = "covers this image" if signature["matches"] else "DOES NOT COVER THIS IMAGE"
    terms = f"policy {signature['policy_version']}, revision {signature['verifier_revision']}"
    pairs.append(("signature", f"{state} ({signature['profile']} profile, {terms})"))
    return [*pairs, ("signer", f"{signature['key_id']} (as claimed; not authenticated)")]
