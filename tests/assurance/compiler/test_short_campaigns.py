"""A seeded sample of each campaign."""

import pytest

from tests.assurance.compiler import campaign
from tests.support import toolchain
from tests.support.toolchain import PROFILES


@pytest.mark.parametrize(("suite", "count"), [("torture", 30), ("csmith", 10)])
def test_programs_behave_as_natively(suite, count):
    outcomes = {job: campaign.check(job) for job in campaign.jobs(suite, count=count)}
    compared = {job: each for job, each in outcomes.items() if each["gs2"] != campaign.NO_REFERENCE}
    assert compared == {job: dict.fromkeys(PROFILES, campaign.PASSED) for job in compared}
    assert {job.level for job in compared} == set(campaign.LEVELS)


def test_a_miscompile_is_caught(monkeypatch):
    """The planted fault turns each 32-bit xor in the mpx build into an or."""
    right = toolchain.rewritten
    monkeypatch.setattr(toolchain, "rewritten", lambda kept: right(kept).replace("xorl", "orl"))
    outcomes = campaign.check(campaign.Job("csmith", "1", "-O0"))
    assert outcomes == {"gs2": campaign.PASSED, "gs1": campaign.PASSED, "mpx": "wrong output"}
