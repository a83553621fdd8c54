"""Short runs of the campaign, and the loader's cases under fast shuffling."""

import subprocess
from pathlib import Path

import pytest

from tests.loader.shuffle import races
from tests.loader.test_cases import FORKING, NAMES

BUILDS = [False, pytest.param(True, marks=pytest.mark.slow, id="sanitized")]


@pytest.mark.parametrize("sanitized", BUILDS)
def test_hostile_threads_race_the_switches(sanitized):
    assert races.race_hostile(500, sanitized=sanitized)["switches"] >= 500


@pytest.mark.parametrize("sanitized", BUILDS)
def test_an_ordinary_program_notices_nothing(sanitized, tmp_path):
    seen = races.race_ordinary(races.build_ordinary(tmp_path), 200, sanitized=sanitized)
    assert len(seen) == 6
    assert min(seen.values()) >= 3


def test_the_ordinary_program_passes_on_linux(tmp_path):
    source, native = Path(__file__).with_name("ordinary.c"), tmp_path / "native"
    subprocess.run(["musl-gcc", "-O2", "-static", source, "-o", native], check=True)
    subprocess.run([native, native], input=b"", check=True, timeout=600)


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["gs2 --shuffle"])
@pytest.mark.parametrize("sanitized", [False, True], ids=["plain", "sanitized"])
@pytest.mark.parametrize("name", NAMES + FORKING)
def test_case_under_fast_shuffling(sandbox, name, sanitized):
    result = sandbox.run(name, options=["--shuffle=500us"], sanitized=sanitized)
    assert result.returncode == 0, result.stderr.decode()
    assert b"Sanitizer" not in result.stderr
