"""Trust stores. enclave-loader/core/trust.c reads the same grammar and gives the same errors."""

import binascii
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ._block import key_id
from ._ed25519 import small_order
from ._errors import SigningError, TrustStoreError
from ._files import read_at_most
from ._keys import PUBLIC_PREFIX
from ._lines import BASE64, Line, read_lines

MAX_TRUST_SIZE = 16 << 20
_HEX = re.compile(rb"[0-9a-fA-F]{64}")


@dataclass
class TrustStore:
    """Made by `load_trust`. Its fields are not part of the public API."""

    keys: dict[bytes, bytes] = field(default_factory=dict)  # key ID -> public key
    names: dict[bytes, str] = field(default_factory=dict)  # a line's value -> its comment
    revoked_keys: list[bytes] = field(default_factory=list)  # as they were written
    revoked_ids: set[bytes] = field(default_factory=set)
    revoked_binaries: set[bytes] = field(default_factory=set)
    min_revision: int = 0
    min_policy: int = 0
    versioned: bool = False  # False for a file of nothing but PEM public keys

    def is_revoked(self, identifier: bytes) -> bool:
        return identifier in self.revoked_ids


def load_trust(path: str | os.PathLike[str]) -> TrustStore:
    """Read a trust store or a PEM public key. Raise `SigningError` if a line is not understood."""
    return parse_trust(read_at_most(path, MAX_TRUST_SIZE + 1), os.fspath(path))


def load_public_key(path: str | os.PathLike[str]) -> bytes:
    """The 32 bytes of the one key in a PEM file."""
    trust = load_trust(path)
    if trust.versioned or len(trust.keys) != 1:
        raise SigningError(f"{os.fspath(path)}: expected one PEM public key, not a trust store")
    return next(iter(trust.keys.values()))


def parse_trust(data: bytes, source: str = "trust store") -> TrustStore:
    if len(data) > MAX_TRUST_SIZE:
        raise TrustStoreError(source, 0, "trust-too-large")
    trust = TrustStore()
    lines = read_lines(data, source)
    for line in lines:
        if line.text.lower().startswith(b"-----begin "):
            fault = _read_pem(trust, line, lines, source)
        else:
            fault = _read_directive(trust, line)
        if fault:
            raise TrustStoreError(source, line.number, fault)
    if not trust.versioned and not trust.keys:
        raise TrustStoreError(source, 0, "trust-empty")
    return trust


# Each function below updates the store and returns None, or returns what is wrong with the line.


def _read_directive(trust: TrustStore, line: Line) -> str | None:
    word, argument = [*line.text.lower().split(None, 1), b""][:2]
    if word == b"occlum-trust":
        trust.versioned = True
        return None if argument == b"1" else "trust-version"
    if word.startswith(b"ssh-"):
        return "trust-rsa-key" if word == b"ssh-rsa" else "trust-other-key"
    if not trust.versioned:
        return "trust-header"

    if word in (b"min-revision", b"min-policy"):
        if not argument.isdigit() or len(argument) > 9:
            return "trust-number"
        if word == b"min-revision":
            trust.min_revision = max(trust.min_revision, int(argument))
        else:
            trust.min_policy = max(trust.min_policy, int(argument))
        return None
    if word not in (b"key", b"revoked-key", b"revoked-binary"):
        return "trust-keyword"
    if not _HEX.fullmatch(argument):
        return "trust-hex"
    value = binascii.unhexlify(argument)
    trust.names.setdefault(value, line.comment.decode(errors="replace"))
    if word == b"key":
        return _add_key(trust, value)
    if word == b"revoked-key":
        trust.revoked_keys.append(value)
        # A key and its ID look alike, so a revocation that names either must work.
        trust.revoked_ids.update((value, key_id(value)))
    else:
        trust.revoked_binaries.add(value)
    return None


def _read_pem(trust: TrustStore, begin: Line, lines: Iterator[Line], source: str) -> str | None:
    marker = begin.text.lower()
    if b"private key" in marker:
        return "trust-private-key"
    if marker != b"-----begin public key-----":
        return "trust-rsa-key" if b"rsa" in marker else "trust-other-key"
    body = bytearray()
    for line in lines:
        if line.text.lower() == b"-----end public key-----":
            return _add_base64_key(trust, bytes(body))
        if not BASE64.fullmatch(line.text):
            raise TrustStoreError(source, line.number, "trust-pem")
        body += line.text
    return "trust-pem"


def _add_base64_key(trust: TrustStore, text: bytes) -> str | None:
    if len(text) < 60:
        return "trust-pem"
    if not text.startswith(PUBLIC_PREFIX):
        # The OID of PKCS #1, after the headers of a key of 2048 bits or more, or of a shorter.
        rsa = re.search(rb"bgkqhkig9w0baq|csqgsib3dqeb", text[:60].lower())
        return "trust-rsa-key" if rsa else "trust-other-key"
    if len(text) != 60 or text.find(b"=") != 59:
        return "trust-pem"
    return _add_key(trust, binascii.a2b_base64(text[len(PUBLIC_PREFIX) :]))


def _add_key(trust: TrustStore, public_key: bytes) -> str | None:
    if small_order(public_key):
        return "trust-weak-key"
    trust.keys[key_id(public_key)] = public_key
    return None
