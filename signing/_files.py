"""Bounded reads and atomic writes."""

import os
import stat
from contextlib import suppress

from ._errors import SigningError


def read_at_most(path: str | os.PathLike[str], size: int) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(size)
    except OSError as error:
        raise SigningError(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def write_atomically(path: str | os.PathLike[str], data: bytes, mode: int | None = None) -> None:
    """Replace the file, or the one that a link there points to, with all of `data` or not at all.

    Without `mode`, a file keeps its mode and a new one follows the umask.
    """
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".occlum-{os.urandom(8).hex()}.tmp")
    try:
        if os.path.exists(path):
            old = os.stat(path).st_mode
            if not stat.S_ISREG(old):
                raise SigningError(f"cannot write {os.fspath(path)}: it is not a regular file")
            mode = old & 0o777 if mode is None else mode
        try:
            _create(temporary, data, mode)
            os.replace(temporary, target)
        except BaseException:  # a signal too, at any point
            with suppress(OSError):
                os.unlink(temporary)
            raise
    except OSError as error:
        raise SigningError(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def write_new(path: str, data: bytes, mode: int | None = None) -> None:
    """Create a file, and fail if anything has its name, even a dangling link."""
    try:
        _create(path, data, mode)
    except OSError as error:
        raise SigningError(f"cannot write {path}: {error.strerror}") from None


def _create(path: str, data: bytes, mode: int | None) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(path, flags, 0o666 if mode is None else 0o600)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if mode is not None:
                os.fchmod(descriptor, mode)
            os.fsync(descriptor)
    except BaseException:
        os.unlink(path)
        raise
