"""A second opinion: angr executes the code symbolically, and looks for a way out of the sandbox.

Nothing here imports `disasm` or `rangeanalysis`. The file is read, decoded and judged afresh from
the policy's text, so that one mistake is unlikely to be in both. It can only add findings.

Private: `__all__` is for the sibling packages.
"""

import importlib
from dataclasses import replace
from typing import Any, NamedTuple

from occlum_verify.crosscheck._results import Budget, Coverage, Escape
from occlum_verify.verifier.report import Report

__all__ = ["Budget", "Opinion", "Unavailable", "require_angr", "second_opinion"]

# Stage 0 has these findings only for a file whose code can be found and placed.
_PLACEABLE = ("entry-not-label", "profile-mismatch", "policy-mismatch")


class Unavailable(Exception):
    """angr cannot be imported. The message says how to install it."""


class Opinion(NamedTuple):
    report: Report  # the verifier's, with one more finding for each escape
    escapes: tuple[Escape, ...]
    coverage: Coverage | None  # None if the file has no code to run

    @property
    def note(self) -> str:
        if self.coverage is None:
            return "cross-check: not run, since the file cannot be loaded"
        count = len(self.escapes)
        found = "no escape" if count == 0 else "1 escape" if count == 1 else f"{count} escapes"
        return f"cross-check: {found}; {self.coverage}"

    @property
    def fields(self) -> dict[str, Any]:
        coverage = None if self.coverage is None else self.coverage.to_dict()
        escapes = [escape.to_dict() for escape in self.escapes]
        return {"cross_check": {"coverage": coverage, "escapes": escapes}}


def require_angr() -> None:
    try:
        importlib.import_module("occlum_verify.crosscheck._libraries")
    except Exception as error:  # with a wrong pycparser or bitstring it is no ImportError
        raise Unavailable(
            f"--cross-check needs angr, which cannot be imported ({error}): "
            "in occlum-verify's source directory, run pip install '.[angr]'"
        ) from None


def second_opinion(data: bytes, report: Report, budget: Budget | None = None) -> Opinion:
    """`report` is the verifier's verdict on `data`. Raises Unavailable without angr."""
    require_angr()
    from occlum_verify.crosscheck._domain import Domain
    from occlum_verify.crosscheck._search import search

    if any(f.stage == 0 and f.rule not in _PLACEABLE for f in report.findings):
        return Opinion(report, (), None)
    suspects = [finding.address for finding in report.findings if finding.address is not None]
    escapes, coverage = search(Domain(data), budget or Budget(), suspects)
    findings = tuple(escape.finding(veto=report.approved) for escape in escapes)
    return Opinion(replace(report, findings=report.findings + findings), escapes, coverage)
