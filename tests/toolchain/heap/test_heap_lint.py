"""The random heap needs musl's inner headers, which `make lint` does not know."""

import subprocess
from pathlib import Path

from occlum_verify.toolchain._libc import musl
from occlum_verify.toolchain._tools import HERE


def test_the_heap_compiles_with_no_warning():
    flags = [each.replace("-I", "-isystem", 1) for each in musl.flags() if each != "-w"]
    files = sorted(Path(HERE, "heap").glob("*.c"))
    command = ["gcc", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", *flags, *files]
    done = subprocess.run(command, capture_output=True, text=True)
    assert files and (done.returncode, done.stderr) == (0, "")
