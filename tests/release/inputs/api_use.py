"""A user of the Python API. Prints, as JSON, what it saw."""

import dataclasses
import json
import pickle
import sys
from pathlib import Path

from occlum_verify.verifier import (
    VERIFIER_REVISION,
    Finding,
    Report,
    Signature,
    Signed,
    SigningError,
    TrustStore,
    Untrusted,
    check_signature,
    load_signer,
    load_trust,
    verify,
    verify_and_sign,
)


def read(name):
    return Path(name).read_bytes()


def raised(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        kinds = (Untrusted, SigningError, ValueError, TypeError, AttributeError, OSError)
        caught_by = {kind.__name__: True for kind in kinds if isinstance(error, kind)}
        return {"caught by": caught_by, "reason": getattr(error, "reason", None)}
    sys.exit(f"{function}{arguments} raised nothing")


def stated(signature):
    assert isinstance(signature, Signature)
    return {
        "policy_version": signature.policy_version,
        "profile": signature.profile,
        "key_id": signature.key_id.hex(),
        "digest": signature.digest.hex(),
    }


class OwnSigner:
    def __init__(self, inner):
        self.public_key, self.sign = inner.public_key, lambda message: inner.sign(message)


hello, signer, trust = read("hello.elf"), load_signer("release.key"), load_trust(Path("both.trust"))
assert isinstance(trust, TrustStore)
reports = [
    *(verify(kind(hello)) for kind in (bytes, bytearray, memoryview)),
    verify(read("hello-mpx.elf"), require_profile="mpx"),
    verify(hello, require_profile="mpx"),
    verify(read("wipe.elf")),
    verify(b""),
    Report(profile="gs", findings=(Finding(stage=1, rule="r", address=None, message="m"),)),
]
for report in reports:
    assert Report.from_dict(report.to_dict()) == pickle.loads(pickle.dumps(report)) == report
    assert report in {report} and isinstance(report.findings, tuple)
signed = verify_and_sign(hello, signer)
assert isinstance(signed, Signed) and signed.data == hello + signed.signature
assert verify_and_sign(hello, OwnSigner(signer)) == signed
assert check_signature(signed.data, trust).verifier_revision == VERIFIER_REVISION
refused = verify_and_sign(hello, signer, require_profile="mpx")
wrong = OwnSigner(signer)
wrong.public_key = load_signer(Path("other.key"), public_key="other.pub").public_key

seen = {
    "reports": [
        [bool(r), r.approved, r.verdict, r.to_dict(), dataclasses.asdict(r)] for r in reports
    ],
    "signed": [bool(signed), bool(refused), refused.data, refused.signature],
    "signer": [signer.public_key.hex(), signer.sign(b"message").hex()],
    "signatures": [
        stated(check_signature(signed.data, trust)),
        stated(check_signature(read("hello-mpx.signed"), trust)),
        stated(check_signature(read("stripped.elf"), trust, detached=read("hello.sig"))),
    ],
    "stored revision": check_signature(read("hello.signed"), trust).verifier_revision,
    "errors": [
        raised(verify, hello, require_profile="other"),
        raised(verify, "text"),
        raised(setattr, reports[0], "profile", "mpx"),
        raised(Report.from_dict, {"verdict": "approved"}),
        raised(verify_and_sign, hello, wrong),
        *(raised(load_signer, spec) for spec in ("absent", "env:ABSENT", "cmd:true", "locked.key")),
        raised(load_signer, "release.key", public_key="other.pub"),
        *(raised(load_trust, path) for path in ("absent", "hello.c", "release.key")),
        *(raised(check_signature, data, trust) for data in (b"", hello, read("changed.signed"))),
        raised(check_signature, signed.data, load_trust("key.trust")),
        raised(check_signature, hello, trust, detached=b"short"),
    ],
}
print(json.dumps(seen))
