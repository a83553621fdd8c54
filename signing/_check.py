"""The signature check. enclave-loader/core/check.c takes the same steps in the same order."""

from occlum_verify.disasm import policy

from . import _ed25519
from ._block import BLOCK_SIZE, END, Signature, attach, read_block, unpack_block
from ._errors import SigningRefused, Untrusted
from ._image import read_image
from ._trust import TrustStore


def check_signature(data: bytes, trust: TrustStore, *, detached: bytes | None = None) -> Signature:
    """Return what the signature states, or raise `Untrusted` where the loader would refuse.

    With `detached`, the answer is that for the file once that signature is attached.
    """
    data = bytes(data)
    if detached is not None:
        read_block(detached)
        data = attach(data, detached)

    # 1. There is a signature that this release can read.
    if len(data) > policy.MAX_FILE + BLOCK_SIZE:
        raise Untrusted("too-large")
    if not data.startswith(b"\x7fELF"):
        raise Untrusted("not-elf")
    if len(data) < BLOCK_SIZE or not data.endswith(END):
        raise Untrusted("unsigned")
    block = data[-BLOCK_SIZE:]
    claims = read_block(block)

    # 2. The store accepts what it states.
    if claims.key_id not in trust.keys and not trust.is_revoked(claims.key_id):
        raise Untrusted("unknown-key", f"key ID {claims.key_id.hex()}")
    _check_not_revoked(
        trust, claims.key_id, claims.verifier_revision, claims.digest, claims.policy_version
    )

    # 3. That key made it.
    statement, signature = unpack_block(block)
    if not _ed25519.is_valid(signature, statement, trust.keys[claims.key_id]):
        raise Untrusted("bad-signature")

    # 4. It approves under a policy that the loader upholds.
    if (claims.policy_version, claims.profile) not in policy.POLICIES:
        raise Untrusted("policy")

    # 5. The bytes before it are the image that it names.
    image = read_image(memoryview(data)[:-BLOCK_SIZE])
    if image.digest() != claims.digest:
        raise Untrusted("modified")

    # 6. The signer stamped the policy that the verifier followed, which is the note's.
    if image.noted_policies() != {claims.policy_version}:
        raise Untrusted("policy")
    return claims


def check_may_sign(
    trust: TrustStore,
    key_id: bytes | None,
    revision: int | None,
    digest: bytes | None,
    version: int | None,
) -> None:
    """Raise `SigningRefused` if the store revokes this key, verifier revision, image or policy.

    None stands for what is not known yet. The store need not list the key.
    """
    try:
        _check_not_revoked(trust, key_id, revision, digest, version)
    except Untrusted as error:
        raise SigningRefused(error.reason, error.detail) from None


def _check_not_revoked(
    trust: TrustStore,
    key_id: bytes | None,
    revision: int | None,
    digest: bytes | None,
    version: int | None,
) -> None:
    if key_id is not None and trust.is_revoked(key_id):
        raise Untrusted("revoked-key", f"key ID {key_id.hex()}")
    if digest is not None and digest in trust.revoked_binaries:
        raise Untrusted("revoked-binary", f"digest {digest.hex()}")
    if revision is not None and revision < trust.min_revision:
        raise Untrusted("old-revision", f"it has {revision} and needs {trust.min_revision}")
    if version is not None and version < trust.min_policy:
        raise Untrusted("old-policy", f"it has {version} and needs {trust.min_policy}")
