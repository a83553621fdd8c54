"""The signature block: a statement, its Ed25519 signature and a trailer."""

import hashlib
import struct
from dataclasses import dataclass

from occlum_verify.disasm import policy

from ._errors import SigningError, Untrusted
from ._files import read_at_most
from ._image import Span, read_image

BLOCK_SIZE = 176
END = b"OCCLUMSG"
_FORMAT_VERSION = 1
_START = b"occlum-approval\0" + struct.pack("<I", _FORMAT_VERSION)
_TRAILER = struct.pack("<II", BLOCK_SIZE, _FORMAT_VERSION) + END
_CLAIMS = struct.Struct("<III32s32s")


@dataclass(frozen=True)
class Signature:
    """What a signature states. Only `check_signature` tells whether to believe it."""

    policy_version: int
    _profile: int
    verifier_revision: int
    key_id: bytes
    digest: bytes

    @property
    def profile(self) -> str | None:
        return policy.PROFILES.get(self._profile)

    def to_dict(self) -> dict[str, str | int | None]:
        return {
            "key_id": self.key_id.hex(),
            "digest": self.digest.hex(),
            "profile": self.profile,
            "policy_version": self.policy_version,
            "verifier_revision": self.verifier_revision,
        }


def key_id(public_key: bytes) -> bytes:
    return hashlib.blake2b(public_key, digest_size=32).digest()


def pack_statement(claims: Signature) -> bytes:
    return _START + _CLAIMS.pack(
        claims.policy_version,
        claims._profile,
        claims.verifier_revision,
        claims.key_id,
        claims.digest,
    )


def pack_block(statement: bytes, signature: bytes) -> bytes:
    return statement + signature + _TRAILER


def unpack_block(block: bytes) -> tuple[bytes, bytes]:
    """The statement and its Ed25519 signature."""
    return block[:96], block[96:160]


def read_block(block: bytes) -> Signature:
    """What a detached signature claims, unchecked."""
    if len(block) != BLOCK_SIZE or not block.startswith(_START) or not block.endswith(_TRAILER):
        raise Untrusted("signature-format")
    return Signature(*_CLAIMS.unpack_from(block, len(_START)))


def read_detached(path: str) -> bytes:
    """The bytes of a detached signature, which may yet be damaged."""
    block = read_at_most(path, BLOCK_SIZE + 1)
    if block.startswith(b"\x7fELF"):
        raise SigningError(f"{path}: this is a program, where a detached signature belongs")
    return block


def read_signature(data: bytes) -> Signature | None:
    """What the signature on a program claims, unchecked, if it has one that can be read."""
    try:
        return read_block(data[unsigned_size(memoryview(data)) :])
    except Untrusted:
        return None


def attach(data: bytes, block: bytes) -> bytes:
    """The program with `block` in place of any earlier signature. This checks nothing."""
    whole = memoryview(data)
    return b"".join((whole[: unsigned_size(whole)], block))


def unsigned_size(whole: Span) -> int:
    """Bytes that look like a block are one only if the image is whole without them."""
    if whole[-len(END) :].tobytes() != END:
        return len(whole)
    try:
        read_image(whole[:-BLOCK_SIZE])
    except Untrusted:
        return len(whole)
    return len(whole) - BLOCK_SIZE
