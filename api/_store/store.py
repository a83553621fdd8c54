"""The data directory: the only record of what was uploaded, what is to do and what was found.

    version         the format of all the rest
    uploads/        files, named by their SHA-256
    pending/        one marker for each task to do; its length counts the tries
    results/        one record for each task done
    heartbeat-*     touched every second by the workers of that verifier
    private/        tokens, jobs and the audit log, which workers never open

The queue carries nothing but the names of pending tasks, so it can be lost or forged without
changing an answer.
"""

import hashlib
import math
import os
import re
import stat
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from occlum_verify.api._errors import SetupError
from occlum_verify.api._store import files
from occlum_verify.disasm import policy
from occlum_verify.verifier import VERIFIER_REVISION
from occlum_verify.verifier.report import Report

STORE_VERSION = b"occlum-serve store 1\n"
VERIFIER = f"p{policy.VERSION}r{VERIFIER_REVISION}"

_LATER_POLICIES = "|".join(map(str, range(2, policy.VERSION + 1)))
_TASK = re.compile(
    rf"{VERIFIER}-(verify|survey)-(any|mpx|gs)(?:_({_LATER_POLICIES}))?-([0-9a-f]{{64}})"
)


@dataclass(frozen=True)
class Task:
    """One question about one file. Its name holds all that the answer depends on."""

    sha256: str
    require_profile: str | None = None
    kind: str = "verify"  # or "survey": what the HTML report draws
    verifier: str = VERIFIER  # another only to read the results of a job that it finished
    require_policy: int = 1

    @property
    def name(self) -> str:
        demand = self.require_profile or "any"
        demand += f"_{self.require_policy}" if self.require_policy > 1 else ""
        return f"{self.verifier}-{self.kind}-{demand}-{self.sha256}"

    @classmethod
    def parse(cls, name: str) -> "Task | None":
        """None for anything but the name of a task for this very verifier."""
        match = _TASK.fullmatch(name)
        if match is None:
            return None
        kind, profile, lowest, sha256 = match.groups()
        return cls(
            sha256, None if profile == "any" else profile, kind, require_policy=int(lowest or 1)
        )


def policy_and_revision(verifier: str) -> tuple[int, int]:
    version, revision = map(int, re.findall("[0-9]+", verifier))
    return version, revision


def _refuse_if_shared(directory: Path, *, sticky_will_do: bool = False) -> None:
    """Whoever can write a result can have a file signed."""
    status = directory.stat()
    if status.st_uid != 0 and os.geteuid() not in (0, status.st_uid):
        raise SetupError(f"{directory} belongs to another user, who could forge verdicts")
    if status.st_mode & 0o022 and not (sticky_will_do and status.st_mode & stat.S_ISVTX):
        raise SetupError(f"others can write {directory}, and so forge verdicts: chmod go-w it")


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.uploads = root / "uploads"
        self.pending = root / "pending"
        self.results = root / "results"
        self.private = root / "private"
        self.heartbeat = root / f"heartbeat-{VERIFIER}"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        _refuse_if_shared(root, sticky_will_do=True)
        self._check_version()
        for directory in (self.uploads, self.pending, self.results):
            directory.mkdir(mode=0o700, exist_ok=True)
            _refuse_if_shared(directory)

    def _check_version(self) -> None:
        used = any(map(files.names, (self.uploads, self.pending, self.results, self.private)))
        path = self.root / "version"
        if not path.exists():
            if used:
                raise SetupError(f"{self.root} holds files but no store; choose another --data-dir")
            files.write(path, STORE_VERSION, durable=True)
        found = path.read_bytes()
        if found != STORE_VERSION:
            raise SetupError(
                f"{path} gives the store's version as {found[:60].decode('latin-1').strip()!r}, "
                f"and this release reads only {STORE_VERSION.decode().strip()!r}"
            )

    def private_directory(self, name: str) -> Path:
        self.private.mkdir(mode=0o700, exist_ok=True)
        _refuse_if_shared(self.private)
        (self.private / name).mkdir(exist_ok=True)
        return self.private / name

    def since_heartbeat(self) -> float:
        try:
            return time.time() - self.heartbeat.stat().st_mtime
        except FileNotFoundError:
            return math.inf

    def upload(self, sha256: str) -> Path:
        return self.uploads / sha256

    def open_intact_upload(self, sha256: str) -> BinaryIO | None:
        """The file with this digest, unless it is lost or damaged."""
        try:
            file = self.upload(sha256).open("rb")
        except FileNotFoundError:
            return None
        if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            file.close()
            return None
        file.seek(0)
        return file

    def marker(self, task: Task) -> Path:
        return self.pending / task.name

    def result(self, task: Task) -> Path:
        return self.results / task.name

    def failure(self, task: Task) -> Path:
        return self.results / f"{task.name}.failed"

    def pending_names(self) -> set[str]:
        return {name for name in files.names(self.pending) if name.startswith(f"{VERIFIER}-")}

    def pending_tasks(self) -> list[Task]:
        return [task for task in map(Task.parse, self.pending_names()) if task]

    def mark_pending(self, task: Task) -> bool:
        """False if it was pending already."""
        try:
            self.marker(task).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def settled(self, task: Task, asked: float) -> bool:
        return self.result(task).exists() or self.reason_failed(task, asked) is not None

    def record(self, task: Task, value: dict[str, Any]) -> None:
        files.write_json(self.result(task), {"task": task.name, "value": value})

    def record_failure(self, task: Task, reason: str) -> None:
        record = {"task": task.name, "reason": reason, "time": time.time()}
        files.write_json(self.failure(task), record)

    def reason_failed(self, task: Task, asked: float) -> str | None:
        """A failure comes of a limit or a fault, so it answers only those who had asked by then."""
        record = self._read(self.failure(task), task)
        return None if record is None or record.get("time", 0) < asked else str(record["reason"])

    def value(self, task: Task) -> dict[str, Any] | None:
        record = self._read(self.result(task), task)
        return None if record is None else dict(record["value"])

    def report(self, task: Task) -> Report | None:
        value = self.value(task)
        return None if value is None else Report.from_dict(value)

    @staticmethod
    def _read(path: Path, task: Task) -> dict[str, Any] | None:
        """A record that is torn, or is about another task, is removed so that it is made anew."""
        if not os.path.exists(path):
            return None
        record = files.read_json(path)
        if record is None or record.get("task") != task.name:
            path.unlink(missing_ok=True)
            return None
        return record
