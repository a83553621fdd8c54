"""C++ from another compiler works with the library that the system's gcc builds."""

import pytest

from tests.support import compilers, loader
from tests.support.toolchain import PROFILES, choice
from tests.toolchain.cxx.test_cxx_features import FEATURES, for_profile, occlum_cxx, outcome


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "feature", "flags"),
    [
        ("clang-23", "exceptions", "-O0"),
        ("clang-23", "exceptions", "-O2 -g -ffunction-sections"),
        ("clang-23", "language", "-Os"),
        ("clang-23", "library", "-O2 -mllvm -min-jump-table-entries=4"),
        ("clang-23", "more_library", "-O1"),
        ("gcc-16", "exceptions", "-O2"),
        ("gcc-16", "language", "-O2"),
        ("gcc-16", "library", "-O1"),
    ],
)
def test_the_checks_hold(name, feature, flags, tmp_path):
    flags = [f"--compiler={compilers.compiler(name)}", "--policy=2", "-w", "-c", *flags.split()]
    files = cxx, c = tmp_path / "cxx.o", tmp_path / "c.o"
    assert occlum_cxx(*flags, "-std=c++20", FEATURES / f"{feature}.cpp", "-o", cxx) == 0
    assert occlum_cxx(*flags, "-fexceptions", "-x", "c", FEATURES / "through_c.c", "-o", c) == 0
    for profile in PROFILES:
        (folder := tmp_path / profile).mkdir()
        objects = files if profile == "gs2" else for_profile(files, profile, folder)
        assert occlum_cxx(*choice(profile), *objects, "-o", folder / "elf") == 0
        assert outcome(folder / "elf", profile) == (0, b"ok\n", b""), profile


def test_clang_14_compiles_the_language_but_is_refused_the_library(tmp_path, capfd):
    (tmp_path / "a.cpp").write_text(
        "static int ended; struct Guard { ~Guard() { ended++; } };\n"
        "[[gnu::noinline]] void fail(int n) { Guard guard; throw n; }\n"
        "int main() { try { fail(40); } catch (int n) { return n + ended; } }\n"
    )
    command = ["--compiler=clang-14", "-O2", tmp_path / "a.cpp", "-o", tmp_path / "elf"]
    assert occlum_cxx(*command) == 1
    assert "needs clang 16 or later, and this is clang 14" in capfd.readouterr().err
    assert occlum_cxx(*command, "-nostdinc++") == 0
    assert loader.run(loader.approve(tmp_path / "elf")).returncode == 41
