"""Keeps each crate's rewritten objects in an archive, and makes only those that have changed."""

import gc
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from occlum_verify.common.stopping import STOPS
from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._cargo import JOBS
from occlum_verify.toolchain._compilers import llvm
from occlum_verify.toolchain._ir.insn import NoRoom, Unsupported
from occlum_verify.toolchain._rewriter import rewrite
from occlum_verify.toolchain._source import Source
from occlum_verify.toolchain._target import BY_PROFILE, Target
from occlum_verify.toolchain._tools import BuildError, Scratch

_PR_SET_PDEATHSIG = 1


@dataclass
class Part:
    """An object as it is, or a way to get assembly, whose digest is then in the name."""

    name: str
    contents: bytes | Callable[[], bytes]


@dataclass
class Archive:
    path: str
    parts: list[Part]


_waiting: dict[str, Callable[[], bytes]] = {}  # workers inherit these


def refresh(archives: list[Archive], target: Target) -> None:
    gc.set_threshold(1_000_000)  # nearly all that the rewriter allocates lives until its file ends
    stale: list[Archive] = []
    made: dict[str, bytes] = {}
    for archive in archives:
        exists = os.path.isfile(archive.path)
        old = objects.members(objects.read(archive.path)) if exists else []
        if not exists or old != _members(archive, dict(old)):
            stale.append(archive)
            made |= old
    for part in (part for archive in stale for part in archive.parts):
        if callable(part.contents) and part.name not in made:
            _waiting[part.name] = part.contents
    with _mapper(len(_waiting)) as each:
        results = zip(_waiting, each(partial(_object, target.profile), _waiting), strict=True)
        for archive in stale:  # each is written as soon as it can be, since a later one may fail
            while any(part.name in _waiting and part.name not in made for part in archive.parts):
                name, made[name] = next(results)
            _write(archive.path, _members(archive, made))


def _members(archive: Archive, made: dict[str, bytes]) -> list[tuple[str, bytes]]:
    return [
        (part.name, made.get(part.name, b"") if callable(part.contents) else part.contents)
        for part in archive.parts
    ]


@contextmanager
def _mapper(count: int) -> Iterator[Callable[..., Iterator[bytes]]]:
    workers = min(count, int(os.environ.get(JOBS) or len(os.sched_getaffinity(0))))
    if workers <= 1:
        yield map
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(workers, get_context("fork"), _follow_parent)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """A worker that outlived it would hold the lock for ever."""
    import ctypes

    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _object(profile: str, name: str) -> bytes:
    text = _waiting[name]().decode(errors="surrogateescape")
    crate = "the crate " + name.rpartition("-")[0]
    try:
        source = Source(llvm.normalise(text), crate, profile, compiled=True)
        rewritten = rewrite([source], BY_PROFILE[profile])[0]
    except Unsupported as error:
        advice = "; a build with debug information names the line" * (error.where == crate)
        advice += "; for a match, try RUSTFLAGS=-Cjump-tables=no" * isinstance(error, NoRoom)
        raise BuildError(f"{error.where}: {error}{advice}") from None
    with Scratch() as scratch:
        path = scratch.path(".o")
        assemble(rewritten, source.pack(), path, [], scratch)
        return objects.read(path)


def _write(path: str, members: list[tuple[str, bytes]]) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path + ".partial", "wb") as file:
        file.write(objects.archive(members))
    tools.run(["ar", "sD", path + ".partial"])
    os.replace(path + ".partial", path)
