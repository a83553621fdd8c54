"""A sample of g++'s run tests. Their native twins need a build of musl of their own."""

import pytest

from tests.support import toolchain
from tests.toolchain.cxx import campaign

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "job",
    [("eh/forced2.C", "-O2"), ("eh/anon1.C", "-O0"), ("torture/stackalign/eh-alloca-1.C", "-Os")],
)
def test_a_program_behaves_as_natively(job):
    assert campaign.check(job) == dict.fromkeys(toolchain.PROFILES, campaign.PASSED)


def test_a_landing_pad_without_a_label_is_caught(monkeypatch):
    job = "eh/anon1.C", "-O0"
    assert campaign.check(job, ["gs2"]) == {"gs2": campaign.PASSED}  # and the libraries are built
    monkeypatch.setattr("occlum_verify.toolchain._parse.reader.landing_pads", lambda text: set())
    assert campaign.check(job, ["gs2"])["gs2"].startswith("exit status")
