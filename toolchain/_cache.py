"""A cache of built files that survives parallel builds and interruption.

An entry is named after all that went into it, and appears by one rename, so it is whole or absent.
"""

import fcntl
import hashlib
import os
from collections.abc import Callable

from occlum_verify.toolchain._tools import BuildError, find_tool

FORMAT = "cc-1"


def root() -> str:
    chosen = os.environ.get("OCCLUM_CC_CACHE")
    if not chosen:
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        chosen = os.path.join(caches, "occlum-verify")
    return os.path.join(os.path.abspath(chosen), FORMAT)


def key(words: list[str], files: list[str]) -> str:
    digest = hashlib.blake2b(repr(words).encode(), digest_size=10)
    for path in files:
        with open(path, "rb") as file:
            digest.update(hashlib.blake2b(file.read()).digest())
    return digest.hexdigest()


def tool_identity(name: str) -> str:
    """Changes when the tool is upgraded, and costs no process."""
    path = os.path.realpath(find_tool(name))
    status = os.stat(path)
    return f"{path} {status.st_size} {status.st_mtime_ns}"


def entry(name: str, build: Callable[[str], None], parent: str | None = None) -> str:
    """Returns the folder `name`, which the first caller fills by `build(folder)`.

    After an interruption, `build` gets the folder as it was left, and may carry on from there.
    """
    parent = parent or root()
    final = os.path.join(parent, name)
    if os.path.isdir(final):
        return final
    try:
        os.makedirs(parent, exist_ok=True)
        lock = os.open(final + ".lock", os.O_WRONLY | os.O_CREAT, 0o666)
    except OSError as error:
        raise BuildError(
            f"cannot write to the cache {parent}: {error.strerror}; "
            "set OCCLUM_CC_CACHE to a writable folder"
        ) from None
    try:
        # Tools inherit the lock, so that none outlives a killed build and writes into the next.
        os.set_inheritable(lock, True)
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.isdir(final):
            os.makedirs(final + ".partial", exist_ok=True)
            build(final + ".partial")
            os.rename(final + ".partial", final)
    finally:
        os.close(lock)
    return final
