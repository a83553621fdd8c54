"""File operations that survive a kill, a full disk and other nodes on the same directory."""

import errno
import fcntl
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL = ".partial-"
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def partial_path(directory: Path, writer: str = "") -> Path:
    """A fresh name that no reader looks at, on the same file system as `directory`."""
    return directory / f"{PARTIAL}{writer}-{secrets.token_hex(12)}"


def names(directory: Path) -> list[str]:
    """The finished files of a directory."""
    try:
        return [name for name in os.listdir(directory) if not name.startswith(".")]
    except FileNotFoundError:
        return []


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def staged(directory: Path, data: bytes, *, durable: bool) -> Iterator[Path]:
    """A file with all of `data`, which is removed unless it is renamed meanwhile."""
    partial = partial_path(directory)
    try:
        partial.write_bytes(data)
        if durable:
            sync(partial)
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Make `path` hold all of `data` or leave it alone. `durable`: even if the power then fails."""
    with staged(path.parent, data, durable=durable) as partial:
        partial.replace(path)
    if durable:
        sync(path.parent)


def write_json(path: Path, value: dict[str, Any], *, durable: bool = False) -> None:
    write(path, json.dumps(value).encode(), durable=durable)


def read_json(path: Path) -> dict[str, Any] | None:
    """The object in `path`; None if there is none, or if a power failure tore it."""
    try:
        value = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return value if isinstance(value, dict) else None


def refresh(path: Path) -> bool:
    """Restart a file's time to live, and say whether it exists."""
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    return True


@contextmanager
def locked(path: Path, *, shared: bool = False, flags: int = os.O_CREAT) -> Iterator[int]:
    """Hold a lock on `path`, which the kernel gives up when the process dies."""
    descriptor = os.open(path, os.O_RDWR | flags, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """Take a file's lock until it is closed, unless another holds it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def probe(directory: Path) -> None:
    """Raise OSError unless a file can be written here."""
    with staged(directory, b"?", durable=False):
        pass
