"""The image digest of a file on disk, in a few MiB of memory whatever its size."""

import hashlib
import os
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from ._block import unsigned_size
from ._image import read_image

_PIECE = 4 << 20


class Changed(Exception):
    """The file does not hold the bytes that it should, or did not throughout."""


class Scanned(NamedTuple):
    digest: bytes
    unsigned_size: int  # the file's, less any signature that it has


def scan(descriptor: int, sha256: str) -> Scanned:
    """What signing needs of the bytes with this SHA-256, and of no others. Raises `Changed`."""
    file = _File(descriptor, sha256)
    whole = _Span(file, range(file.size))
    return Scanned(read_image(whole).digest(), unsigned_size(whole))


class _File:
    """Segments may overlap and lie in any order, so a file is read twice, and may change between.

    The first pass keeps the state of the hash before and after each piece. A piece that is read
    again counts only if it leads from the one to the other.
    """

    def __init__(self, descriptor: int, sha256: str) -> None:
        self._descriptor, self.size = descriptor, 0
        self._states = [hashlib.sha256()]
        self._last = -1, b""
        for number in count():
            piece = self.piece(number)
            self.size += len(piece)
            if len(piece) < _PIECE:
                break
        if self._states[-1].hexdigest() != sha256:
            raise Changed

    def piece(self, number: int) -> bytes:
        if number == self._last[0]:
            return self._last[1]
        piece = os.pread(self._descriptor, _PIECE, number * _PIECE)
        state = self._states[number].copy()
        state.update(piece)
        if number + 1 == len(self._states):  # the first pass
            self._states.append(state)
        elif state.digest() != self._states[number + 1].digest():
            raise Changed
        self._last = number, piece
        return piece


@dataclass(frozen=True)
class _Span:
    file: _File
    offsets: range

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, part: slice, /) -> "_Span":
        return _Span(self.file, self.offsets[part])

    def tobytes(self) -> bytes:
        start, stop = self.offsets.start, self.offsets.stop
        return b"".join(
            self.file.piece(at // _PIECE)[max(0, start - at) : stop - at]
            for at in range(start - start % _PIECE, stop, _PIECE)
        )
