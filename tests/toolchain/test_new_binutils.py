"""The toolchain with a newer assembler and linker, which micromamba fetches from conda-forge."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from occlum_verify.verifier import verify
from tests.support import loader, sources
from tests.support.toolchain import PROFILES, choice, target

VERSION = "2.44"
HERE = Path(__file__).parent

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def environment():
    def install(folder):
        package = ["-c", "conda-forge", f"binutils_impl_linux-64={VERSION}"]
        sources.run(["micromamba", "create", "-y", "-p", folder / "e", *package])
        (folder / "bin").mkdir()
        for tool in ("as", "ld", "ar", "objcopy"):
            (folder / "bin" / tool).symlink_to(f"../e/bin/x86_64-conda-linux-gnu-{tool}")

    tools = sources.cached(f"binutils-{VERSION}", install) / "bin"
    assert VERSION in subprocess.check_output([tools / "as", "--version"], text=True)
    return os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}


@pytest.mark.parametrize("profile", PROFILES)
def test_a_program_is_approved_and_runs(environment, profile, tmp_path):
    hello, output = HERE.parents[1] / "samples/hello.c", tmp_path / "hello.elf"
    command = ["occlum-cc", *choice(profile), "-O2", hello, "-o", output]
    subprocess.run(command, env=environment, check=True)
    assert verify(output.read_bytes()).profile == target(profile).profile
    assert loader.run(loader.approve(output), "new").stdout == b"Hello, new!\n"


def test_each_option_of_its_linker_works_or_is_refused(environment):
    tests = [sys.executable, "-m", "pytest", "-q", HERE / "test_linker_options.py"]
    subprocess.run(tests, env=environment, check=True)
