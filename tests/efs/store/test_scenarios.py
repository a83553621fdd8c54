"""Runs each SCENARIO of this folder's C files, under AddressSanitizer and UBSan."""

import re

import pytest

from tests.efs.store import build
from tests.efs.store.build import run

NAMES = [
    name
    for path in build.scenario_files()
    for name in re.findall(r"^SCENARIO\((\w+)\)", path.read_text(), re.MULTILINE)
]
RANDOM = [name for name in NAMES if re.search("as_on_the_host|power_cut|random", name)]


@pytest.mark.parametrize("name", NAMES)
def test_scenario(program, name, tmp_path):
    run(program, name, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2, 10))
@pytest.mark.parametrize("name", RANDOM)
def test_other_seeds(program, name, seed, tmp_path):
    run(program, name, tmp_path, seed)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if "thread" in name])
def test_threads_do_not_race(name, tmp_path):
    run(build.scenarios(["-fsanitize=thread"]), name, tmp_path)
