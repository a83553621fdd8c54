"""The toolchain with the newest gcc and binutils."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from occlum_verify.verifier import verify
from tests.assurance.compiler import campaign
from tests.support import compilers, loader
from tests.support.toolchain import PROFILES, choice, compile_files, target

HERE = Path(__file__).parent
FEATURES = [*sorted(HERE.parent.glob("features/*.c")), HERE / "new_types.c"]

pytestmark = pytest.mark.slow


def environment(*names):
    """As on a system that has these, where they build libc too."""
    variables = os.environ | {"PATH": compilers.path_with(*names)}
    assert "2.46" in subprocess.check_output(["ld", "--version"], env=variables, text=True)
    return variables


@pytest.mark.parametrize(
    ("tools", "profile"),
    [*(("binutils-2.46", p) for p in PROFILES), ("binutils-2.46 gcc-16", "gs2")],
)
def test_a_program_is_approved_and_runs(tools, profile, tmp_path):
    hello, output = HERE.parents[2] / "samples/hello.c", tmp_path / "hello.elf"
    command = ["occlum-cc", *choice(profile), "-O2", "-g", hello, "-o", output]
    subprocess.run(command, env=environment(*tools.split()), check=True)
    assert (b"gcc 16.2" in output.read_bytes()) == ("gcc-16" in tools)
    assert verify(output.read_bytes()).profile == target(profile).profile
    assert loader.run(loader.approve(output), "new").stdout == b"Hello, new!\n"


def test_each_option_of_its_linker_works_or_is_refused():
    tests = [sys.executable, "-m", "pytest", "-q", HERE.parent / "test_linker_options.py"]
    subprocess.run(tests, env=environment("binutils-2.46"), check=True)


@pytest.mark.parametrize("source", FEATURES, ids=lambda path: path.stem)
def test_the_new_gcc_works_with_the_systems_binutils_and_libc(source, tmp_path):
    gcc, flags = (
        compilers.compiler("gcc-16"),
        ["-w", "-O2", "-g", "-std=gnu17", "-ffp-contract=off"],
    )
    native = [gcc, *flags, "-static", source, "-lm", "-latomic", "-o", tmp_path / "native"]
    subprocess.run(native, check=True)
    expected = subprocess.check_output([tmp_path / "native"])
    for profile in PROFILES:
        program = compile_files(
            [source], tmp_path / profile, profile, [f"--compiler={gcc}", *flags]
        )
        result = loader.run(loader.approve(program))
        assert (result.returncode, result.stdout) == (0, expected), profile


@pytest.mark.parametrize("name", ["gcc-16", "clang-23"])
def test_a_sample_of_the_torture_tests(name):
    jobs = campaign.jobs("torture", count=20, compiler=compilers.compiler(name))
    outcomes = {outcome for job in jobs for outcome in campaign.check(job).values()}
    assert outcomes - {campaign.NO_REFERENCE} == {campaign.PASSED}
