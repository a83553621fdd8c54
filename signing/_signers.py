"""Where signatures come from: a key file, a variable, or a command."""

import binascii
import os
import re
from typing import TYPE_CHECKING, Protocol

from . import _ed25519
from ._block import key_id
from ._errors import SigningError
from ._files import read_at_most
from ._keys import MAX_KEY_SIZE, PASSPHRASE, PASSPHRASE_FILE, parse_private_key
from ._trust import load_public_key

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


class Signer(Protocol):
    """Anything that makes Ed25519 signatures. Each is checked before it is used."""

    @property
    def public_key(self) -> bytes:
        """The raw key: 32 bytes."""

    def sign(self, message: bytes, /) -> bytes:
        """The raw signature, 64 bytes, of the message itself and not of a hash of it."""


class KeySigner:
    def __init__(self, key: "Ed25519PrivateKey") -> None:
        self._key = key
        self.public_key = key.public_key().public_bytes_raw()

    def sign(self, message: bytes, /) -> bytes:
        return self._key.sign(message)


def generate_signer() -> Signer:
    """A throwaway key that exists only in memory."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    return KeySigner(Ed25519PrivateKey.generate())


def load_signer(
    spec: str | os.PathLike[str], *, public_key: str | os.PathLike[str] | None = None
) -> Signer:
    """Open `PATH`, `file:PATH`, `env:NAME` or `cmd:COMMAND`, or raise `SigningError`.

    `public_key` is the path of a PEM file. A command needs it, and a key must match it.
    """
    spec = spec if isinstance(spec, str) else f"file:{os.fspath(spec)}"
    if re.search(r"-----BEGIN|LS0tLS1CRUdJTi|MC4CAQAwBQYDK2Vw", spec):  # PEM, or base64 of a key
        raise SigningError("expected a path or env:NAME, but was given the key itself")
    expected = None if public_key is None else load_public_key(public_key)

    if spec.startswith("cmd:"):
        from ._command import CommandSigner

        if expected is None:
            raise SigningError("a signing command needs its public key: give --public-key FILE")
        return CommandSigner(spec.removeprefix("cmd:"), expected)
    if spec.startswith("env:"):
        source, data = spec, _from_variable(spec.removeprefix("env:"))
    else:
        source = spec.removeprefix("file:")
        data = read_at_most(source, MAX_KEY_SIZE + 1)

    signer = KeySigner(parse_private_key(data, source))
    if expected not in (None, signer.public_key):
        raise SigningError(f"{source}: this key does not belong to the public key given")
    return signer


def secret_variables(spec: str) -> set[str]:
    """The environment variables to withhold from a process that must not be able to sign."""
    named = {spec.removeprefix("env:")} if spec.startswith("env:") else set()
    return named | {PASSPHRASE, PASSPHRASE_FILE}


def _from_variable(name: str) -> bytes:
    """Secret stores often take only one line: the PEM in base64, or with `\\n` or spaces."""
    value = os.fsencode(os.environ.get(name, ""))
    if not value:
        raise SigningError(f"env:{name}: the variable is not set, or is empty")
    if b"-----" not in value:
        try:
            decoded = binascii.a2b_base64(b"".join(value.split()), strict_mode=True)
        except binascii.Error:
            return value
        return decoded if b"-----" in decoded else value
    value = value.replace(b"\\r", b"\r").replace(b"\\n", b"\n")
    if flat := re.fullmatch(rb"(-----[A-Z ]+-----)([^#-]+)(-----[A-Z ]+-----)", value.strip()):
        return b"\n".join([flat[1], *flat[2].split(), flat[3]])
    return value


def checked_signature(signer: Signer, message: bytes) -> bytes:
    """Sign, and check the result: a token or a service may hold another key, or hash first."""
    signature = bytes(signer.sign(message))
    if not _ed25519.is_valid(signature, message, signer.public_key):
        raise SigningError(
            f"the signer's signature is not valid for key ID {key_id(signer.public_key).hex()}: "
            "it must use that key, and plain Ed25519 over the message itself"
        )
    return signature
