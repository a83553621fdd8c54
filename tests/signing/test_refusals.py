"""Nothing is signed that a given trust store revokes."""

import os
from pathlib import Path

import pytest

from occlum_verify import signing
from occlum_verify.verifier import VERIFIER_REVISION, SigningError, verify_and_sign

pytestmark = pytest.mark.usefixtures("project")

# What to revoke, its near-twin that revokes something else, and the words of the refusal.
REVOCATIONS = {
    "revoked-binary": ("--binary app", f"--binary {'0' * 64}", "revokes this binary"),
    "revoked-key": ("--key release.pub", "--key other.pub", "revokes the signing key"),
    "old-revision": (
        f"--below-revision {VERIFIER_REVISION + 1}",
        f"--below-revision {VERIFIER_REVISION}",
        "below the trust store's min-revision",
    ),
    "old-policy": ("--below-policy 2", "--below-policy 1", "below the trust store's min-policy"),
}


@pytest.fixture(params=REVOCATIONS)
def reason(request, project, key):
    """Writes the stores `strict` and `lenient`."""
    assert key("new", "other").status == 0
    for store, what in zip(("strict", "lenient"), REVOCATIONS[request.param], strict=False):
        assert key("add", store, "release.pub").status == 0
        assert key("revoke", store, *what.split()).status == 0
    return request.param


def files():
    return {name: Path(name).read_bytes() for name in os.listdir()}


@pytest.mark.parametrize("options", ["", "-o out", "--detached", "-o out --attest statement"])
def test_sign(verify, reason, options):
    before, command = files(), ["app", "--sign", "release.key", *options.split(), "--trust"]
    done = verify(*command, "strict")
    assert done.status == 2 and REVOCATIONS[reason][2] in done.err and "strict" in done.err
    assert files() == before
    assert verify(*command, "lenient").status == 0 and files() != before


def test_attach(verify, reason):
    assert verify("app", "--sign", "release.key", "--detached").status == 0
    before, command = files(), ["app", "--attach", "app.sig", "--format=json", "--trust"]
    done = verify(*command, "strict")
    assert done.status == 1 and f'"reason": "{reason}"' in done.out and files() == before
    assert verify(*command, "lenient").status == 0 and files() != before


def test_a_hardware_token_is_not_even_asked(verify, reason):
    command = ["app", "--sign", "cmd:touch asked", "--public-key", "release.pub", "--trust"]
    assert verify(*command, "strict").status == 2 and not Path("asked").exists()
    verify(*command, "lenient")
    assert Path("asked").exists()


def test_from_python(reason):
    data, signer = Path("app").read_bytes(), signing.load_signer("release.key")
    with pytest.raises(SigningError, match=REVOCATIONS[reason][2]) as refusal:
        verify_and_sign(data, signer, trust=signing.load_trust("strict"))
    assert refusal.value.reason == reason
    assert verify_and_sign(data, signer, trust=signing.load_trust("lenient")).data


def test_a_rejection_is_still_a_rejection(verify, reason):
    assert verify("bad", "--sign", "release.key", "--trust", "strict").status == 1
