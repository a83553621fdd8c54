"""What `verify` returns."""

from dataclasses import dataclass
from typing import Any, Literal, Self


@dataclass(frozen=True, kw_only=True)
class Source:
    """A line of source, from DWARF. A relative `file` is relative to `directory`."""

    file: str
    line: int
    directory: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_dict(cls, value: object) -> Self:
        return cls(
            file=_take(value, "file", str),
            line=_take(value, "line", int),
            directory=_take(value, "directory", str | None),
        )


@dataclass(frozen=True, kw_only=True)
class Step:
    """One disassembled instruction, and what it has to do with a finding."""

    address: int
    instruction: str
    note: str | None = None
    symbol: str | None = None
    source: Source | None = None

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "source": self.source.to_dict() if self.source else None}

    @classmethod
    def from_dict(cls, value: object) -> Self:
        return cls(
            address=_take(value, "address", int),
            instruction=_take(value, "instruction", str),
            note=_take(value, "note", str | None),
            symbol=_take(value, "symbol", str | None),
            source=_source(value),
        )


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One breach of the policy.

    `stage`, `rule`, `address` and `message` are the verdict's; the rest only explains it. Names
    of symbols and files come from the binary, also within `cause` and `hint`: escape them before
    showing them.
    """

    stage: int
    rule: str
    address: int | None
    message: str
    symbol: str | None = None
    instruction: str | None = None
    symbol_offset: int | None = None
    source: Source | None = None
    context: tuple[Step, ...] = ()  # the instructions around the fault
    known: str | None = None  # stage 4: what the analysis knew of the address
    needed: str | None = None  # stage 4: what would have been enough
    trace: tuple[Step, ...] = ()  # the path that leads to the fault, in the order in which it runs
    hint: str | None = None
    cause: str | None = None  # findings with the same cause are one problem

    def to_dict(self) -> dict[str, Any]:
        return {
            **vars(self),
            "source": self.source.to_dict() if self.source else None,
            "context": [step.to_dict() for step in self.context],
            "trace": [step.to_dict() for step in self.trace],
        }

    @classmethod
    def from_dict(cls, value: object) -> Self:
        """The inverse of `to_dict`. Ignores unknown fields; raises ValueError on a wrong shape."""
        texts = ("symbol", "instruction", "known", "needed", "hint", "cause")
        return cls(
            stage=_take(value, "stage", int),
            rule=_take(value, "rule", str),
            address=_take(value, "address", int | None),
            message=_take(value, "message", str),
            symbol_offset=_take(value, "symbol_offset", int | None),
            source=_source(value),
            context=tuple(map(Step.from_dict, _take(value, "context", list | None) or ())),
            trace=tuple(map(Step.from_dict, _take(value, "trace", list | None) or ())),
            **{name: _take(value, name, str | None) for name in texts},
        )


@dataclass(frozen=True, kw_only=True)
class Report:
    """The verdict on one file. `omitted` counts the findings past the limit on those shown."""

    profile: str | None
    findings: tuple[Finding, ...]
    omitted: int = 0
    policy_version: int = 1  # like `profile`, from the file's note; of no meaning without one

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
        """One entry of the `results` that `--format json` prints, less `path` and `problems`."""
        return {
            "verdict": self.verdict,
            "profile": self.profile,
            "policy_version": self.policy_version if self.profile else None,
            "findings": [finding.to_dict() for finding in self.findings],
            "omitted": self.omitted,
        }

    @classmethod
    def from_dict(cls, value: object) -> Self:
        """The inverse of `to_dict`. Ignores unknown fields; raises ValueError on a wrong shape."""
        version = _take(value, "policy_version", int | None)
        report = cls(
            profile=_take(value, "profile", str | None),
            policy_version=1 if version is None else version,  # revision 1 wrote none
            findings=tuple(map(Finding.from_dict, _take(value, "findings", list))),
            omitted=_take(value, "omitted", int | None) or 0,
        )
        if _take(value, "verdict", str) != report.verdict:
            raise ValueError("not a report: its verdict contradicts its findings")
        return report


def _take(value: object, name: str, kind: Any) -> Any:
    if not isinstance(value, dict):
        raise ValueError(f"not a report: expected an object with the field '{name}'")
    field = value.get(name)
    if not isinstance(field, kind) or isinstance(field, bool):
        raise ValueError(f"not a report: the field '{name}' is missing or of the wrong type")
    return field


def _source(value: object) -> Source | None:
    source = _take(value, "source", dict | None)
    return None if source is None else Source.from_dict(source)
