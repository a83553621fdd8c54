"""libc's helpers give what those of the newest libgcc and compiler-rt give."""

import subprocess
from pathlib import Path

import pytest

from tests.support import compilers, loader
from tests.support.toolchain import PROFILES, compile_files

SOURCE = Path(__file__).with_name("helpers.c")

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    def library(name, *flags):
        command = [compilers.compiler(name), *flags, "-print-libgcc-file-name"]
        return subprocess.check_output(command, text=True).strip()

    program = tmp_path_factory.mktemp("native") / "program"
    libraries = [library("gcc-16"), library("clang-23", "-rtlib=compiler-rt")]
    subprocess.run(["gcc", "-DNATIVE", "-O1", SOURCE, *libraries, "-o", program], check=True)
    return subprocess.check_output([program], text=True).splitlines()


@pytest.mark.parametrize("profile", PROFILES)
def test_results_are_the_same(profile, expected, tmp_path):
    result = loader.run(loader.approve(compile_files([SOURCE], tmp_path / "elf", profile, ["-O1"])))
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout.decode().splitlines() == expected != []
