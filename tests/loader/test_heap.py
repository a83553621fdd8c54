"""malloc's spare pages, in a process whose memory limit is near."""

import re
from pathlib import Path

import pytest

ROLES = re.findall(r"ROLE\((\w+)\)", (Path(__file__).parent / "cases/heap.c").read_text())


@pytest.mark.parametrize("role", ROLES)
def test_the_heap(sandbox, role):
    result = sandbox.run(role, options=["--memory", "32M"])
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["gs2 --random-heap"])
@pytest.mark.parametrize("role", [each for each in ROLES if each != "heap_reuse"])
def test_the_random_heap(sandbox, role):
    """All but the role that expects a freed block's pages to be the next block's."""
    test_the_heap(sandbox, role)
