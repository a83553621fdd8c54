"""A signature states the policy under which its file was proved."""

import pytest

from occlum_verify import signing
from occlum_verify.signing._block import read_block
from occlum_verify.verifier import Report, verify
from tests.verifier.test_policy import noted

SIGNER = signing.generate_signer()


@pytest.mark.parametrize(("version", "profile"), [(1, "gs"), (1, "mpx"), (2, "gs")])
def test_the_stamp_is_the_files_own_policy(version, profile):
    claims = read_block(signing.verify_and_sign(noted("", version, profile), SIGNER).signature)
    assert (claims.policy_version, claims.profile) == (version, profile)


def test_only_an_approval_under_a_known_policy_is_signed():
    good, bad = noted("", 1), noted("ret", 1)
    assert signing.sign_approved(good, verify(good), SIGNER)
    for report in (verify(bad), Report(profile="gs", policy_version=7, findings=())):
        with pytest.raises(signing.SigningError, match="only an approval under a known policy"):
            signing.sign_approved(bad, report, SIGNER)
