"""Explains faults. No verdict depends on anything here, and an approval imports none of it.

Private: `__all__` is for the sibling packages. What reads a binary is imported on first use.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from occlum_verify.disasm.faults import STAGES
from occlum_verify.explain._listing import Listing
from occlum_verify.explain._rulebook import Rule, rules
from occlum_verify.verifier.report import Finding, Report

if TYPE_CHECKING:
    from occlum_verify.verifier.stages import Outcome

__all__ = [
    "Listing",
    "Rule",
    "describe",
    "graphs",
    "listings",
    "overview",
    "rules",
    "survey",
    "vault_functions",
    "with_vault_list",
]


def describe(data: bytes, outcome: "Outcome") -> tuple[Finding, ...]:
    """One finding for each fault, in order. Whatever is wrong with the file costs only detail.

    What the machine lacks is raised. `verify` then gives findings with no hint, by which the
    service knows a report that it must not keep.
    """
    findings = [
        Finding(stage=STAGES[rule], rule=rule, address=address, message=message)
        for rule, address, message in outcome.faults
    ]
    try:
        findings = [_with_hint(finding, outcome) for finding in findings]
        if outcome.program is not None:
            from occlum_verify.explain._findings import elaborate

            findings = elaborate(data, outcome, findings)
    except (MemoryError, OSError, ImportError):
        raise
    except Exception:
        pass
    return tuple(findings)


def overview(data: bytes, report: Report, outcome: "Outcome") -> dict[str, Any]:
    """The file's size, layout, signature and counts, as plain data."""
    from occlum_verify.explain import _survey

    return _survey.overview(data, report, outcome)


def survey(data: bytes, report: Report, outcome: "Outcome | None" = None) -> dict[str, Any]:
    """The overview, and the faulty functions' graphs. `outcome` saves checking the file again."""
    from occlum_verify.explain import _survey

    return _survey.survey(data, report, outcome)


def listings(data: bytes, report: Report, outcome: "Outcome", name: str) -> Iterator[Listing]:
    """Each function with this name or at this address. Raises `Failed` if there is none."""
    from occlum_verify.explain import _functions

    return _functions.listings(data, report, outcome, name)


def graphs(data: bytes, report: Report, outcome: "Outcome", name: str) -> Iterator[dict[str, Any]]:
    """The same functions' graphs, shaped like those of a survey but whole."""
    from occlum_verify.explain import _functions

    return _functions.graphs(data, report, outcome, name)


def vault_functions(data: bytes, outcome: "Outcome") -> dict[str, int]:
    """How many vault guards each function holds. One with no symbol goes by its address."""
    from occlum_verify.explain import _vault

    return _vault.functions(data, outcome)


def with_vault_list(data: bytes, report: Report, outcome: "Outcome", names: set[str]) -> Report:
    """The report, with one more finding for each vault guard outside the functions named."""
    from occlum_verify.explain import _vault

    return _vault.with_list(data, report, outcome, names)


def _with_hint(finding: Finding, outcome: "Outcome") -> Finding:
    rule = rules()[finding.rule]
    in_mpx = outcome.layout is not None and outcome.layout.policy.profile == "mpx"
    return replace(finding, hint=(in_mpx and rule.mpx_hint) or rule.hint)
