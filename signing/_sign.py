"""Turning an approval into a signature."""

from dataclasses import dataclass, field

from occlum_verify import verifier
from occlum_verify.disasm import policy
from occlum_verify.verifier.report import Report

from ._block import Signature, attach, key_id, pack_block, pack_statement
from ._check import check_may_sign
from ._errors import SigningError
from ._image import read_image
from ._signers import Signer, checked_signature
from ._trust import TrustStore

_PROFILE_NUMBERS = {name: number for number, name in policy.PROFILES.items()}


@dataclass(frozen=True)
class Signed:
    """The verdict and, for an approval only, the signed file and its detached signature."""

    report: Report
    data: bytes | None = field(default=None, repr=False)
    signature: bytes | None = None

    def __bool__(self) -> bool:
        return self.report.approved


def verify_and_sign(
    data: bytes,
    signer: Signer,
    *,
    require_profile: str | None = None,
    require_policy: int = 1,
    trust: TrustStore | None = None,
) -> Signed:
    """Verify a program and, if it is approved, sign those very bytes.

    Raises `SigningError` if `trust` revokes the program, its policy, the key or this revision.
    """
    data = bytes(data)  # the caller may hold a buffer that can still change
    report = verifier.verify(data, require_profile=require_profile, require_policy=require_policy)
    if not report.approved:
        return Signed(report)
    block = sign_approved(data, report, signer, trust=trust)
    return Signed(report, attach(data, block), block)


def sign_approved(
    data: bytes, report: Report, signer: Signer, *, trust: TrustStore | None = None
) -> bytes:
    """The signature block for `data`. The caller vouches that `report` is on these bytes."""
    image = read_image(memoryview(data))
    if image.noted_policies() != {_proved(report).version}:
        # A loader that knows only policy 1 believes the signature, and would run a `ret`.
        raise SigningError("the report is for another policy than the file's note names")
    return sign_digest(image.digest(), report, signer, trust=trust)


def sign_digest(
    digest: bytes, report: Report, signer: Signer, *, trust: TrustStore | None = None
) -> bytes:
    """The same, for a caller that has their image digest."""
    proved = _proved(report)
    claims = Signature(
        proved.version,
        _PROFILE_NUMBERS[proved.profile],
        verifier.VERIFIER_REVISION,
        key_id(signer.public_key),
        digest,
    )
    if trust is not None:
        check_may_sign(trust, claims.key_id, claims.verifier_revision, digest, proved.version)
    statement = pack_statement(claims)
    return pack_block(statement, checked_signature(signer, statement))


def _proved(report: Report) -> policy.Policy:
    proved = policy.POLICIES.get((report.policy_version, report.profile or ""))
    if proved is None or not report.approved:
        raise SigningError("only an approval under a known policy can be signed")
    return proved
