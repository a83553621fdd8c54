"""A job: what one token asked in one request, and what came of it."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from occlum_verify.api._store.store import VERIFIER, Task

JOB_ID = "[0-9a-f]{32}"
CANCELLED = "was cancelled"
NOT_SIGNED = "was not signed: "
# Stored only if they differ from these values: the first release has no such fields.
_LATER_FIELDS = {"refused": False, "cancelled": False, "require_policy": 1}


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One file of a job. A finished job's has a verdict, an error, or (not signed) both."""

    path: str
    sha256: str
    size: int
    verdict: str | None = None
    error: str | None = None
    signature: str | None = None  # base64
    signed_size: int = 0  # of the file with that signature in place of any other
    refused: bool = False  # the trust store forbids its signature

    def not_signed(self, reason: str, *, refused: bool = False) -> Self:
        return replace(self, signature=None, error=NOT_SIGNED + reason, refused=refused)


@dataclass(frozen=True, kw_only=True)
class Job:
    id: str
    token: str
    token_hash: str
    created: float
    sign: bool
    require_profile: str | None
    durable: bool  # it was promised with a 202
    entries: tuple[Entry, ...]
    finished_by: str | None = None  # the verifier whose results it has
    cancelled: bool = False
    require_policy: int = 1

    @property
    def finished(self) -> bool:
        return self.finished_by is not None

    def task(self, entry: Entry, kind: str = "verify") -> Task:
        verifier = self.finished_by or VERIFIER
        return Task(entry.sha256, self.require_profile, kind, verifier, self.require_policy)

    @cached_property
    def tasks(self) -> dict[str, Task]:
        """By name, in the order of the files."""
        return {task.name: task for task in map(self.task, self.entries)}

    def as_cancelled(self) -> Self:
        """Finished, with the verdicts that its entries have so far."""
        entries = tuple(map(self._cancelled_entry, self.entries))
        return replace(self, entries=entries, finished_by=VERIFIER, cancelled=True)

    def _cancelled_entry(self, entry: Entry) -> Entry:
        if entry.verdict is None:
            return replace(entry, error=entry.error or CANCELLED)
        if self.sign and entry.verdict == "approved":
            return entry.not_signed(f"its job {CANCELLED}")
        return entry

    def encode(self) -> bytes:
        return json.dumps(_record(self) | {"entries": list(map(_record, self.entries))}).encode()

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return replace(cls(**record), entries=tuple(Entry(**each) for each in record["entries"]))


def _record(value: Job | Entry) -> dict[str, Any]:
    fields = {name: getattr(value, name) for name in value.__dataclass_fields__}
    return {
        name: each for name, each in fields.items() if (name, each) not in _LATER_FIELDS.items()
    }
