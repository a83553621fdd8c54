"""What `verify` returns."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One breach of the policy. `symbol` comes from the file: escape it before showing it."""

    stage: int
    rule: str
    address: int | None
    message: str
    symbol: str | None = None
    instruction: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True, kw_only=True)
class Report:
    """The verdict on one file. `omitted` counts the findings past the limit on those shown."""

    profile: str | None
    findings: tuple[Finding, ...]
    omitted: int = 0

    @property
    def approved(self) -> bool:
        return self.profile is not None and not self.findings and not self.omitted

    @property
    def verdict(self) -> Literal["approved", "rejected"]:
        return "approved" if self.approved else "rejected"

    def __bool__(self) -> bool:
        """So that `if verify(data):` does not pass a rejected file."""
        return self.approved

    def to_dict(self) -> dict[str, Any]:
        """One entry of the `results` that `--format json` prints, less its `path`."""
        return {
            "verdict": self.verdict,
            "profile": self.profile,
            "findings": [finding.to_dict() for finding in self.findings],
            "omitted": self.omitted,
        }
