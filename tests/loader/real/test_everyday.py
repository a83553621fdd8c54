"""Short programs that each use one thing which Unix software takes for granted.

Each passes by exiting with 0, in an empty folder that is its only grant. A first line of
`// load: ...` adds the loader's options, in which PORT, as in the C, stands for a free port.
"""

import re
import subprocess
from pathlib import Path

import pytest

from tests.loader.real import servers, unix
from tests.support import loader

PROGRAMS = sorted(Path(__file__).with_name("everyday").glob("*.c"))


@pytest.mark.parametrize("target", [unix.NATIVE, "gs2"])
@pytest.mark.parametrize("source", PROGRAMS, ids=lambda path: path.stem)
def test_program(source, target, tmp_path):
    program = tmp_path / "program"
    with servers.reserved_port() as port:
        build = [*unix.compiler(target), "-O2", f"-DPORT={port}", source, "-o", program]
        subprocess.run(build, check=True)
        words = [program]
        if target != unix.NATIVE:
            options = "".join(re.findall(r"^// load: (.*)", source.read_text()))
            options = ["--dir", tmp_path, *options.replace("PORT", str(port)).split()]
            words = loader.command(loader.approve(program, program), options=options)
        result = subprocess.run(words, cwd=tmp_path, input=b"", capture_output=True, timeout=600)
    assert result.returncode == 0, result.stderr
