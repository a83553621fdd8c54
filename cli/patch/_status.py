"""Reads what the processes that watch a folder say of it. toolchain/patches/status.c writes that.

They are in the sandbox, so none of it is trusted.
"""

import fcntl
import os
import stat
import struct
from dataclasses import dataclass, field

NAME = ".status"
_SLOT = 1 << 16
_MOST_SLOTS = 1 << 16
_FORMAT = "occlum-patches-1"
_LOCK = struct.Struct("hhqqi4x")


@dataclass
class Verdict:
    state: str  # applied, refused, or foreign: for another build
    version: tuple[str, str]  # the file's size and time
    why: str


@dataclass
class Process:
    name: str
    files: dict[str, Verdict] = field(default_factory=dict)
    has_spoken: bool = True


def version_of(path: str) -> tuple[str, str]:
    status = os.stat(path)
    return str(status.st_size), str(status.st_mtime_ns)


def processes(folder: str) -> list[Process]:
    """Those that are alive, each of which holds a lock on its slot."""
    try:
        fd = os.open(os.path.join(folder, NAME), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return []
    try:
        status = os.fstat(fd)
        count = min(status.st_size // _SLOT + 2, _MOST_SLOTS) * stat.S_ISREG(status.st_mode)
        return [_read(fd, at) for at in range(0, count * _SLOT, _SLOT) if _is_held(fd, at)]
    finally:
        os.close(fd)


def _is_held(fd: int, at: int) -> bool:
    found = fcntl.fcntl(fd, fcntl.F_GETLK, _LOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, at, 1, 0))
    return bool(_LOCK.unpack(found)[0] != fcntl.F_UNLCK)


def _read(fd: int, at: int) -> Process:
    """Twice, since the process may be writing."""
    data, again = (os.pread(fd, _SLOT, at).partition(b"\0")[0] for _ in range(2))
    head, *rows = (line.split("\t") for line in os.fsdecode(data).split("\n"))
    if data != again or len(head) != 3 or head[0] != _FORMAT:
        return Process("a process", has_spoken=False)
    files = {row[3]: Verdict(row[0], (row[1], row[2]), row[4]) for row in rows if len(row) == 5}
    return Process(f"{head[2]} ({head[1]})", files)
