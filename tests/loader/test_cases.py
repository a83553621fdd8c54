"""Runs every CASE of cases/*.c: on Linux, under each policy, and under the sanitizers."""

import re
from pathlib import Path

import pytest


def cases(macro):
    return [
        pytest.param(name, id=f"{path.stem}-{name}")
        for path in sorted(Path(__file__).with_name("cases").glob("*.c"))
        for name in re.findall(rf"^{macro}\(\s*(\w+)", path.read_text(), re.MULTILINE)
    ]


NAMES = cases("(?:SANDBOX_)?CASE")
FORKING = cases("(?:SANDBOX_)?FORK_CASE")
# This takes its first mapping for the region's last page, where the random heap has its TLS.
SWEEP = "every_call_refuses_a_victims_memory"


@pytest.mark.parametrize("name", cases("(?:FORK_)?CASE"))
def test_case_on_linux(linux, name):
    result = linux.run(name)
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize("profile", ["gs1", "gs2", "mpx"])
@pytest.mark.parametrize("name", NAMES)
def test_case(sandbox, name):
    result = sandbox.run(name)
    assert result.returncode == 0, result.stderr.decode()
    assert (sandbox.folder / "secret").read_text() == "secret"


@pytest.mark.parametrize("profile", ["gs2"])
@pytest.mark.parametrize("name", FORKING)
def test_case_that_forks(sandbox, name):
    test_case(sandbox, name)


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["gs2 --random-heap"])
@pytest.mark.parametrize("name", [each for each in NAMES + FORKING if SWEEP not in each.values])
def test_case_with_the_random_heap(sandbox, name):
    test_case(sandbox, name)


@pytest.mark.parametrize("profile", ["gs"])  # the sanitizers do not run under the emulator
@pytest.mark.parametrize("name", NAMES + FORKING)
def test_case_under_sanitizers(sandbox, name):
    result = sandbox.run(name, sanitized=True)
    assert result.returncode == 0, result.stderr.decode()
    assert b"Sanitizer" not in result.stderr


def test_a_name_that_is_no_case_does_not_pass(sandbox, linux):
    assert sandbox.run("no_such_case").returncode == linux.run("no_such_case").returncode == 98
