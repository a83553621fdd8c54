"""The limit on mappings counts every mapping that the kernel makes for an address space."""

import subprocess
from pathlib import Path

from tests.support import loader

ROUNDS = 1000
RUNTIME = [*loader.SOURCE.glob("runtime/domain/space/*.c"), "runtime/base/quota.c"]


def test_no_change_makes_a_mapping_that_is_not_counted(tmp_path):
    program = tmp_path / "counted_mappings"
    sources = [Path(__file__).with_name("counted_mappings.c"), *RUNTIME]
    sources += loader.SOURCE.glob("platform/linux/*.[cS]")
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-I.", "-Iruntime"]
    command = ["gcc", *flags, "-Iinclude", *sources, "-pthread", "-o", program]
    subprocess.run(command, cwd=loader.SOURCE, check=True)
    result = subprocess.run([program, "1", str(ROUNDS)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 30 * ROUNDS
