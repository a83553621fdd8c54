"""Changing a trust store without disturbing what people wrote in it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ._errors import SigningError
from ._files import read_at_most, write_atomically
from ._trust import MAX_TRUST_SIZE, TrustStore, parse_trust

_NEW_STORE = b"occlum-trust 1\n"


@contextmanager
def edit_trust(path: str, *, create: bool) -> Iterator[tuple[TrustStore, list[str]]]:
    """Yield the store and a list. The lines put in the list are appended, all or none.

    Edits take turns, so that none loses another's revocation. The lock is on the directory
    because the file is replaced.
    """
    try:
        directory = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
    except OSError as error:
        raise SigningError(f"cannot write {path}: {error.strerror}") from None
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        is_new = create and (not os.path.exists(path) or os.path.getsize(path) == 0)
        text = _NEW_STORE if is_new else read_at_most(path, MAX_TRUST_SIZE + 1)
        trust = parse_trust(text, path)
        if not trust.versioned:
            raise SigningError(
                f"{path} is a public key, not a trust store: "
                f"make one with 'occlum-key add STORE {path}'"
            )
        lines: list[str] = []
        yield trust, lines
        if lines:
            newline = b"\r\n" if b"\r\n" in text else b"\n"
            text += b"" if text.endswith((b"\n", b"\r")) else newline
            text += b"".join(line.encode() + newline for line in lines)
            parse_trust(text, path)
            write_atomically(path, text)
    finally:
        os.close(directory)
