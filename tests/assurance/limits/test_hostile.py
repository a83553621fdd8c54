"""The files built to be slow get their verdicts when small. benchmarks/hostile.py times them."""

import pytest

from occlum_verify.verifier import verify
from tests.assurance.limits import hostile


@pytest.mark.parametrize("name", hostile.FILES)
def test_a_small_one_gets_its_verdict_and_not_a_refusal(name):
    report = verify(hostile.FILES[name].build(2000))
    rule = hostile.FILES[name].rule
    assert report.approved if rule is None else rule in {f.rule for f in report.findings}


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("slow-loop-around-everything", 200_000),  # out of time
        ("every-fact-at-every-branch", 200_000),  # out of memory
        pytest.param("every-instruction-a-new-shape", 4_000_000, marks=pytest.mark.slow),
        pytest.param("every-shape-with-new-prefixes", 4_000_000, marks=pytest.mark.slow),
    ],
)
def test_a_safe_file_that_costs_too_much_is_refused(name, size):
    report = verify(hostile.FILES[name].build(size))
    assert [finding.rule for finding in report.findings] == [hostile.FILES[name].refusal]
    assert verify(hostile.FILES[name].build(2000)).approved
