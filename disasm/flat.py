"""Flat arrays of integers, which compiled code reads without touching Python objects."""

import contextlib
import mmap
import struct
from typing import Literal

_SMALL = 1 << 18  # below this, clearing the bytes costs less than the page faults would
_HUGE_PAGE = 1 << 21


def zeros(kind: Literal["B", "i", "l"], count: int, likely: int | None = None) -> memoryview:
    """A large array takes memory only where it is used, which may be only `likely` items."""
    size = count * struct.calcsize(kind)
    if size < _SMALL:
        return memoryview(bytearray(size)).cast(kind)
    memory = mmap.mmap(-1, size + -size % _HUGE_PAGE, access=mmap.ACCESS_COPY)
    if likely is None or likely * struct.calcsize(kind) >= _SMALL:
        with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)[:size].cast(kind)
