"""Flat arrays of integers, which compiled code reads without touching Python objects."""

import contextlib
import mmap
import struct
from typing import Literal

_SMALL = 1 << 16
_HUGE = 1 << 20  # past this much, huge pages spare most of the page faults


def zeros(kind: Literal["B", "i", "l"], count: int) -> memoryview:
    """A large array takes memory only where it is written."""
    size = count * struct.calcsize(kind)
    if size < _SMALL:
        return memoryview(bytearray(size)).cast(kind)
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if size > _HUGE:
        with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
            memory.madvise(mmap.MADV_HUGEPAGE, _HUGE)
    return memoryview(memory).cast(kind)
