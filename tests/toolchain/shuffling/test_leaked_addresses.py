"""What a leaked code address is good for, before a shuffle and after: docs/randomisation.md."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import loader, toolchain

SOURCE = Path(__file__).with_name("leaked.c")
FLAGS = ["-O1", "-fno-omit-frame-pointer", "-Wall", "-Wextra", "-Werror"]
WORKS, IGNORED, FAULTS = 42, 0, 128 + signal.SIGSEGV
REFUSED = 128 + signal.SIGILL  # by a guard

# Where the function really was: in a plain program, in a shuffled one, and there after a shuffle.
REAL = {
    "read": (WORKS, WORKS, FAULTS),
    "call": (WORKS, REFUSED, FAULTS),
    "longjmp": (WORKS, REFUSED, FAULTS),
    "context": (WORKS, FAULTS, FAULTS),
    "return": (IGNORED, IGNORED, IGNORED),
}


@pytest.fixture(scope="module")
def use(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaked")
    compiled = toolchain.compile_files([SOURCE], folder / "leaked.o", "gs2", [*FLAGS, "-c"])
    programs = {
        name: loader.approve(toolchain.compile_files([compiled], folder / name, "gs2", flags))
        for name, flags in {"plain": [], "shuffled": ["--shuffle"]}.items()
    }

    def use(program, *arguments):
        result = loader.run(programs[program], *arguments)
        assert result.stdout == b"ready", result
        return result.returncode

    return use


@pytest.mark.parametrize("how", REAL)
def test_the_real_address_is_useless_after_a_shuffle(use, how):
    runs = ("plain", "before"), ("shuffled", "before"), ("shuffled", "after")
    assert tuple(use(program, how, "real", when) for program, when in runs) == REAL[how]


@pytest.mark.parametrize("how", ["call", "longjmp", "context", "follow"])
def test_a_function_pointer_outlasts_a_shuffle(use, how):
    assert use("shuffled", how, "pointer", "after") == WORKS


def test_on_linux_each_use_works(tmp_path):
    subprocess.run(["musl-gcc", "-static", *FLAGS, SOURCE, "-o", tmp_path / "a"], check=True)
    for how in REAL:
        done = subprocess.run([tmp_path / "a", how, "real", "before"], capture_output=True)
        assert (done.stdout, done.returncode) == (b"ready", WORKS), how
