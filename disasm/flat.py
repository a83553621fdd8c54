"""Flat arrays of integers, which compiled code reads without touching Python objects."""

import mmap
import struct
from typing import Literal

_SMALL = 1 << 16


def zeros(kind: Literal["B", "i", "l"], count: int) -> memoryview:
    """A large array takes memory only where it is written."""
    size = count * struct.calcsize(kind)
    memory = bytearray(size) if size < _SMALL else mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    return memoryview(memory).cast(kind)
