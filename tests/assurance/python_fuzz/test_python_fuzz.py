"""A short seeded run of atheris on each parser."""

import pytest

from tests.assurance.python_fuzz.campaign import PLANS, fuzz


@pytest.mark.parametrize("name", PLANS)
def test_no_input_breaks_the_parser(name, tmp_path):
    inputs = PLANS[name][0] // 100
    result = fuzz(name, inputs, 1, tmp_path)
    assert result.passed, result.log
    assert result.inputs >= inputs
    assert result.edges > result.seeded > 0, "the fuzzer must see the code, and reach more of it"
