"""malloc's spare pages, in a process whose memory limit is near."""

import re
from pathlib import Path

import pytest

ROLES = re.findall(r"ROLE\((\w+)\)", (Path(__file__).parent / "cases/heap.c").read_text())


@pytest.mark.parametrize("role", ROLES)
def test_the_heap(sandbox, role):
    result = sandbox.run(role, options=["--memory", "32M"])
    assert result.returncode == 0, result.stderr
