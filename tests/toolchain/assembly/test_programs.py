"""Hand-written assembly gives in the sandbox what it gives natively."""

import functools
import signal
import subprocess
from pathlib import Path

import pytest

from occlum_verify.verifier import verify
from tests.support import loader
from tests.support.toolchain import PROFILES, compile_files, occlum_cc

HERE = Path(__file__).parent
FLAGS = {
    "bytes": [],
    "macros": ["-g", f"-Wa,-I{HERE},--defsym,GIVEN=9"],
    "calls": ["-mno-red-zone"],
    "frames": [],
    "gathers": ["-mavx2"],
    "chosen": [],
}


def sources(name):
    return sorted(HERE.glob(f"{name}.[cs]"))


def flags(name):
    return ["-O2", "-Wall", "-Wextra", "-Werror", *FLAGS[name]]


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    @functools.cache
    def output(name):
        program = tmp_path_factory.mktemp("native") / name
        subprocess.run(
            ["gcc", *sources(name), *flags(name), "-o", program], check=True, capture_output=True
        )
        return subprocess.run([program], capture_output=True).stdout.decode()

    return output


def sandboxed(program):
    result = loader.run(loader.approve(program))
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("name", ["bytes", "macros", "calls", "frames", "gathers"])
def test_it_prints_what_it_does_natively(name, profile, native, tmp_path, capfd):
    program = compile_files(sources(name), tmp_path / name, profile, flags(name))
    assert capfd.readouterr().err == ""
    assert native(name).count("\n") > 4
    assert sandboxed(program) == native(name)


@pytest.mark.parametrize("name", ["bytes", "calls", "frames", "gathers"])
def test_so_it_does_with_clang(name, native, tmp_path):
    program = compile_files(
        sources(name), tmp_path / name, "gs", ["--compiler=clang", *flags(name), "-w"]
    )
    assert sandboxed(program) == native(name)


def test_a_link_makes_it_again_without_the_included_file(native, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    included = Path("macros.inc")
    included.write_text((HERE / included).read_text())
    Path("both.c").write_text('__asm__(".include \\"macros.inc\\"");\n#include "macros.c"\n')
    assert occlum_cc("-c", HERE / "macros.s", "both.c", f"-I{HERE}", "-Wa,--defsym,GIVEN=9") == 0
    included.unlink()
    program = compile_files(["macros.o", "both.o"], tmp_path / "again", "gs1")
    assert sandboxed(program) == native("macros")


def test_a_routine_that_has_r15_survives_a_fork_in_its_callee(tmp_path):
    main = tmp_path / "main.c"
    main.write_text("""#include <sys/wait.h>
        #include <unistd.h>
        long calls_out();
        void private(void) {}
        static long split(void) { return !fork(); }
        int main(void) {
            int status;
            long result = calls_out(2L, split);
            return result == 0x201 ? 40 : wait(&status) ? WEXITSTATUS(status) + (result >> 8) : 0;
        }""")
    program = compile_files([main, HERE / "frames.s"], tmp_path / "forks")
    assert verify(program.read_bytes()).policy_version == 2
    assert loader.run(loader.approve(program)).returncode == 42


def answers(text):
    rows = [[int(word, 16) for word in line.split()] for line in text.splitlines()]
    return {(leaf, part): dict(zip("abcdf", rest, strict=True)) for leaf, part, *rest in rows}


# Each is a leaf, its part, a register and a bit, from Intel's and AMD's manuals. Leaf 0 is xgetbv.
OFFERED = {
    "AES": (1, 9, "c", 25),
    "XSAVE": (1, 9, "c", 26),
    "OSXSAVE": (1, 9, "c", 27),
    "AVX": (1, 9, "c", 28),
    "AVX2": (7, 0, "b", 5),
    "ADX": (7, 0, "b", 19),
    "SHA": (7, 0, "b", 29),
    "further parts of leaf 7": (7, 0, "a", 0),
    "state of AVX": (0, 0, "a", 2),
    "room for that": (13, 0, "a", 2),
    "lzcnt": (0x80000001, 9, "c", 5),
}
DENIED = {
    "FSGSBASE": (7, 0, "b", 0),
    "RTM": (7, 0, "b", 11),
    "MPX": (7, 0, "b", 14),
    "AVX-512F": (7, 0, "b", 16),
    "clflushopt": (7, 0, "b", 23),
    "AVX-512VL": (7, 0, "b", 31),
    "PKU": (7, 0, "c", 3),
    "GFNI": (7, 0, "c", 8),
    "VAES": (7, 0, "c", 9),
    "VPCLMULQDQ": (7, 0, "c", 10),
    "AMX": (7, 0, "d", 24),
    "AVX-VNNI": (7, 1, "a", 4),
    "xsaveopt": (13, 1, "a", 0),
    "state of AVX-512": (0, 0, "a", 5),
    "SSE4a": (0x80000001, 9, "c", 6),
    "XOP": (0x80000001, 9, "c", 11),
    "rdtscp": (0x80000001, 9, "d", 27),
}


def bits(found, features):
    return {
        name: found[leaf, part][r] >> bit & 1 for name, (leaf, part, r, bit) in features.items()
    }


@pytest.mark.parametrize(
    ("profile", "compiler"), [*((x, "gcc") for x in PROFILES), ("gs", "clang")]
)
def test_code_outside_the_policy_is_not_chosen_and_traps(
    profile, compiler, native, tmp_path, capfd
):
    options = [f"--compiler={compiler}", "-O2", "-g"]
    program = compile_files(sources("chosen"), tmp_path / "chosen", profile, options)
    said = capfd.readouterr().err
    assert said.startswith("occlum-cc: warning: ") and said.count("\n") == 1
    signed = loader.approve(program)
    result = loader.run(signed)
    assert result.returncode == 42
    found, real = answers(result.stdout.decode()), answers(native("chosen"))
    assert not any(bits(found, DENIED).values())
    assert [each["f"] for each in found.values()] == [each["f"] for each in real.values()]
    if profile != "mpx":  # which runs on another CPU, qemu's
        assert bits(found, OFFERED) == bits(real, OFFERED)
    assert loader.run(signed, "regardless").returncode == 128 + signal.SIGILL
