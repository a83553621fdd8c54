"""Each program under features/ is approved, and prints what gcc's own build of it prints."""

import functools
import subprocess
from pathlib import Path

import pytest

from tests.support import loader
from tests.support.toolchain import PROFILES, compile_files

FEATURES = sorted(Path(__file__).with_name("features").glob("*.c"))
TABLES = "--param=case-values-threshold=4"  # or the small switches would have no jump tables
QUICK = ["-O0", f"-O2 {TABLES}", "-O3 -march=x86-64-v3 -g"]
SLOW = [
    *(f"-O0 {TABLES}", "-O1", f"-Os {TABLES}", "-O2", "-O2 -flto", "-O2 --no-check-elimination"),
    "-O2 -fstack-protector-all -fstack-clash-protection -fno-omit-frame-pointer -fexceptions",
    "-O2 -fPIC -fno-plt -ffunction-sections -fdata-sections -Wl,--gc-sections -march=native",
]


@pytest.fixture(scope="module")
def native_output(tmp_path_factory):
    @functools.cache
    def output(source):
        program = tmp_path_factory.mktemp("native") / "program"
        command = ["gcc", "-w", source, "-lm", "-latomic", "-o", program]
        subprocess.run(command, check=True, capture_output=True)
        return subprocess.run([program], check=True, capture_output=True).stdout

    return output


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("flags", QUICK + [pytest.param(f, marks=pytest.mark.slow) for f in SLOW])
@pytest.mark.parametrize("source", FEATURES, ids=lambda path: path.stem)
def test_behaves_as_natively(source, flags, profile, native_output, tmp_path):
    # Fused multiplication would round differently from the reference.
    flags = [*flags.split(), "-ffp-contract=off"]
    result = loader.run(loader.approve(compile_files([source], tmp_path / "elf", profile, flags)))
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout == native_output(source) != b""
