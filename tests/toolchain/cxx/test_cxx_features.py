"""Each program under features/ is approved, and all its checks hold."""

import functools
import subprocess
from pathlib import Path

import pytest

from occlum_verify.toolchain._driver import main_cxx
from tests.support import loader
from tests.support.toolchain import PROFILES, choice, kept_source, occlum_cc, rewrite_object

FEATURES = Path(__file__).with_name("features")
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Werror", "-Wno-clobbered"]
QUICK = [("exceptions", "-O0"), ("exceptions", "-O2"), ("language", "-O2"), ("library", "-O1")]
SLOW = [
    ("more_library", "-O1"),
    ("language", "-O0"),
    ("library", "-O2 -g"),
    ("exceptions", "-Os -g"),
    ("exceptions", "-O3 -march=x86-64-v3 -fno-asynchronous-unwind-tables"),
    ("exceptions", "-O2 -fstack-protector-all -fstack-clash-protection -fno-omit-frame-pointer"),
]


def occlum_cxx(*arguments):
    return main_cxx(list(map(str, arguments)))


def outcome(program, profile):
    options, arguments = ["--dir", program.parent], [] if profile == "gs2" else ["no-fork"]
    done = loader.run(loader.approve(program), *arguments, options=options, cwd=program.parent)
    return done.returncode, done.stdout, done.stderr


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """A feature's objects, for policy 2."""

    @functools.cache
    def compiled(name, flags):
        folder, flags = tmp_path_factory.mktemp(name), ["--policy=2", "-c", *flags.split()]
        cxx, c = folder / "cxx.o", folder / "c.o"
        assert occlum_cxx(*flags, *FLAGS, FEATURES / f"{name}.cpp", "-o", cxx) == 0
        assert occlum_cc(*flags, "-fexceptions", FEATURES / "through_c.c", "-o", c) == 0
        return [cxx, c]

    return compiled


def for_profile(files, profile, folder):
    for path in files:
        rewrite_object(kept_source(path), folder / path.name, profile)
    return [folder / path.name for path in files]


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(
    ("name", "flags"), QUICK + [pytest.param(*each, marks=pytest.mark.slow) for each in SLOW]
)
def test_the_checks_hold(name, flags, profile, objects, tmp_path):
    files = objects(name, flags)
    files = files if profile == "gs2" else for_profile(files, profile, tmp_path)
    assert occlum_cxx(*choice(profile), *files, "-o", tmp_path / "elf") == 0
    assert outcome(tmp_path / "elf", profile) == (0, b"ok\n", b"")


@pytest.mark.parametrize("profile", ["gs2", "gs1", pytest.param("mpx", marks=pytest.mark.slow)])
def test_exceptions_in_a_whole_program(profile, objects, tmp_path):
    files = for_profile(objects("exceptions", "-O2"), profile, tmp_path)
    assert occlum_cxx(*choice(profile), "-flto", *files, "-o", tmp_path / "elf") == 0
    assert outcome(tmp_path / "elf", profile) == (0, b"ok\n", b"")


def test_a_link_falls_back_to_policy_1(objects, tmp_path, capfd):
    cxx, c = objects("exceptions", "-O2")
    assert occlum_cxx("-v", cxx, *for_profile([c], "gs1", tmp_path), "-o", tmp_path / "elf") == 0
    assert "linking for policy 1: c.o" in capfd.readouterr().err
    assert outcome(tmp_path / "elf", "gs1") == (0, b"ok\n", b"")


@pytest.mark.slow
@pytest.mark.parametrize("source", sorted(FEATURES.glob("*.cpp")), ids=lambda path: path.stem)
def test_the_checks_hold_natively_with_gccs_own_library(source, tmp_path):
    in_c = ["-fexceptions", "-x", "c", FEATURES / "through_c.c"]
    subprocess.run(["g++", "-std=c++20", "-w", source, *in_c], cwd=tmp_path, check=True)
    done = subprocess.run(["./a.out"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"ok\n", b"")
