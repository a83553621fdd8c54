"""The node's key and its trust store, which a reload replaces while requests go on."""

import time
from dataclasses import dataclass

from occlum_verify import signing
from occlum_verify.disasm import policy
from occlum_verify.verifier import VERIFIER_REVISION

_HEADER = b"occlum-trust 1\n"
_RETIRED_SECONDS = 600  # so that a client can still check what the key signed last


@dataclass(frozen=True)
class Trust:
    """The operator's store of other keys and of revocations."""

    text: bytes
    store: signing.TrustStore

    @classmethod
    def read(cls, path: str | None) -> "Trust":
        if path is None:
            return cls(_HEADER, signing.parse_trust(_HEADER))
        text = signing.read_at_most(path, signing.MAX_TRUST_SIZE + 1)
        return cls(_HEADER + text + b"\n", signing.parse_trust(text, path))


class Keyring:
    def __init__(self, signer: signing.Signer | None, trust: Trust) -> None:
        self.trust = trust
        self.signer: signing.Signer | None = None
        self._retired: dict[bytes, float] = {}
        if signer is not None:
            self.use(signer)

    def use(self, signer: signing.Signer) -> None:
        if self.trust.store.is_revoked(signing.key_id(signer.public_key)):
            raise signing.SigningError("--trust revokes the key that --key names")
        if self.signer is not None:
            self._retired = self._retired | {self.signer.public_key: time.monotonic()}
        self.signer = signer

    @property
    def key_id(self) -> str | None:
        return None if self.signer is None else signing.key_id(self.signer.public_key).hex()

    def published(self) -> bytes:
        """The operator's store, then the node's own keys."""
        keys = [] if self.signer is None else [self.signer.public_key]
        keys += [k for k, at in self._retired.items() if time.monotonic() < at + _RETIRED_SECONDS]
        lines = (f"key {key.hex()}  # occlum-serve\n".encode() for key in dict.fromkeys(keys))
        return self.trust.text + b"".join(lines)

    def refusal(
        self, key_id: bytes, revision: int, digest: bytes | None, version: int
    ) -> str | None:
        """Why the trust store forbids a signature that states these, if it does."""
        try:
            signing.check_may_sign(self.trust.store, key_id, revision, digest, version)
        except signing.SigningRefused as refused:
            return str(refused)
        return None

    def refusal_of_all(self) -> str | None:
        """Why it forbids whatever this node's key would sign."""
        if self.signer is None:
            return None
        key_id = signing.key_id(self.signer.public_key)
        return self.refusal(key_id, VERIFIER_REVISION, None, policy.VERSION)
