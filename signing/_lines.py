"""The line syntax that trust stores and PEM files share."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ._errors import TrustStoreError

BASE64 = re.compile(rb"[A-Za-z0-9+/=]+")

# Refused even in a comment: an editor may show one as a line break, and so hide a line.
_NOT_TEXT = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]|\xc2\x85|\xe2\x80[\xa8\xa9]")


class Line(NamedTuple):
    number: int
    text: bytes
    comment: bytes


def read_lines(data: bytes, source: str) -> Iterator[Line]:
    """The lines that hold more than a comment, each less its BOM and outer blanks."""
    for number, line in enumerate(data.splitlines(), 1):
        if _NOT_TEXT.search(line):
            raise TrustStoreError(source, number, "trust-encoding")
        text, _, comment = line.removeprefix(b"\xef\xbb\xbf").partition(b"#")
        if not text.isascii():
            raise TrustStoreError(source, number, "trust-character")
        if text := text.strip():
            yield Line(number, text, comment.strip())
