"""The stores' library needs musl's inner headers, which `make lint` does not know."""

import subprocess
from pathlib import Path

from occlum_verify.toolchain._link.store_library import compiler_flags
from occlum_verify.toolchain._tools import HERE


def test_the_library_compiles_with_no_warning():
    flags = [each.replace("-I", "-isystem", 1) for each in compiler_flags() if each != "-w"]
    files = sorted(Path(HERE, "stores").glob("*.c"))
    command = ["gcc", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", *flags, *files]
    done = subprocess.run(command, capture_output=True, text=True)
    assert files and (done.returncode, done.stderr) == (0, "")
