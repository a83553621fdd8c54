"""Explains faults. No verdict depends on anything here, and an approval imports none of it."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from occlum_verify.disasm.faults import STAGES
from occlum_verify.verifier._report import Finding

if TYPE_CHECKING:
    from occlum_verify.verifier._stages import Outcome


def describe(data: bytes, outcome: "Outcome") -> tuple[Finding, ...]:
    """One finding for each fault, in order. Whatever goes wrong here costs only detail."""
    findings = [
        Finding(stage=STAGES[rule], rule=rule, address=address, message=message)
        for rule, address, message in outcome.faults
    ]
    with suppress(Exception):
        findings = [_with_hint(finding, outcome) for finding in findings]
        if outcome.program is not None:
            from occlum_verify.verifier._explain.findings import elaborate

            findings = elaborate(data, outcome, findings)
    return tuple(findings)


def _with_hint(finding: Finding, outcome: "Outcome") -> Finding:
    from occlum_verify.verifier._explain.rulebook import rules

    rule = rules()[finding.rule]
    in_mpx = outcome.layout is not None and outcome.layout.profile == "mpx"
    return replace(finding, hint=(in_mpx and rule.mpx_hint) or rule.hint)
