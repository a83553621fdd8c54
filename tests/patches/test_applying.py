"""Patches that a program applies to itself."""

import re
import struct
import subprocess

import pytest

from occlum_verify import signing
from occlum_verify.cli.key._main import main as occlum_key
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._patches.linked import Linked
from tests.patches.conftest import CASES, Build, cc, flags_of
from tests.support import loader

DIGITS = "digit1 digit2 digit3"


def slow(*ways):
    return [pytest.param(each, marks=pytest.mark.slow) for each in ways]


POLICIES = ["--policy=2", *slow("--policy=1")]


@pytest.mark.parametrize(
    "way",
    [
        *POLICIES,
        *slow("-O0 -g", "-O3 -g -ffunction-sections -Wl,--gc-sections", "-Os -fPIC -std=c11"),
        *slow("-flto", "--policy=1 -flto", "--shuffle", "clang", "clang -O0 -g", "clang-23 -g"),
        *slow("gcc-16 -g"),
    ],
)
def test_no_caller_has_assumed_anything_of_a_patchable_function(built, way):
    assert built(way).run("calls", needs="calls").splitlines() == [
        "before: 1 1 1 0 1 1 3 123 1 0 1496 3.75 1 7 3 0",
        "applied: 9 2 3 3 4 6 11 321 2 1 -1496 1.5 2 8 4 9",
        "reverted: 1 1 1 0 1 1 3 123 1 0 1496 3.75 1 8 4 9",
        "again: 9 2 3 3 4 6 11 321 2 1 -1496 1.5 2 8 4 9",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["--policy=2", "--policy=1", "-O0", "--shuffle", "clang-23"])
def test_cxx_functions_of_every_kind_are_replaced(tmp_path, way):
    flags, own = flags_of(way)
    names = "--patchable=geo::*,twice,hidden,checked,Box::get"
    build = Build(tmp_path, flags, [*own, names], CASES / "shapes.cpp")
    build.patch("shapes", CASES / "shapes_fixed.cpp")
    assert build.run().splitlines() == [
        "1 6 1 1 1 1 1 1 0 1 1 0 negative",
        "2 60 61 20 2 8 2 2 1 1 2 zero negative",
        "1 6 1 1 1 1 1 1 1 1 1 0 negative",
    ]


@pytest.mark.parametrize("way", POLICIES)
def test_patches_stack_and_come_out_in_any_order(built, way):
    built(way).run("stacks", needs=f"{DIGITS} calls")


@pytest.mark.parametrize("way", POLICIES)
def test_a_thread_finishes_in_a_patch_that_was_reverted(built, way):
    built(way).run("stays_inside", needs=DIGITS)


@pytest.mark.parametrize(
    ("way", "rounds"),
    [
        ("--policy=2", 200),
        *(
            pytest.param(each, 10_000, marks=pytest.mark.slow)
            for each in ("--policy=1", "--shuffle")
        ),
    ],
)
def test_no_thread_or_handler_sees_half_a_patch_and_nothing_leaks(built, way, rounds):
    options = ["--shuffle", "5ms"] * (way == "--shuffle")
    print(built(way).run("hammer", rounds, needs="digit1", options=options))


@pytest.mark.parametrize("rounds", [20, *slow(2000)])
def test_a_fork_in_the_middle_of_a_change_gets_a_whole_state(built, rounds):
    built().run("forks", rounds, needs=DIGITS)


def forged(build, offset, change):
    """digit1, with a word of its description changed."""
    build.patch("digit1")
    data = bytearray((build.folder / "digit1").read_bytes())
    [symbol] = [each for each in Linked(bytes(data)).symbols if each.name == "__occlum_patch"]
    elf = Elf(bytes(data))
    [start] = [at for name, _, at, _ in elf.placed if name == ".data"]
    at = data.index(elf.section(".data")) + symbol.address - start + offset
    struct.pack_into("<I", data, at, struct.unpack_from("<I", data, at)[0] ^ change)
    return bytes(data)


def test_a_refused_patch_changes_nothing_and_runs_nothing(built, tmp_path):
    build, (version, program, first, second) = built(), (0, 20, 72 + 8, 72 + 24 + 8)
    whole = build.patch("digit1").read_bytes()
    (tmp_path / "plain.c").write_text("int left(void) { return 1; }")
    assert cc("--policy=2", "-shared", tmp_path / "plain.c", "-o", tmp_path / "plain.so") == 0
    stranger = signing.generate_signer()
    signed = {
        "version": (forged(build, version, 3), "of version 2, and this program takes version 1"),
        "build": (forged(build, program, 1), "another build"),
        "unknown": (forged(build, first, 1 << 20), "no patchable function (left|right)"),
        "second": (forged(build, second + 4, 4), "no patchable function (left|right)"),
        "plain": ((tmp_path / "plain.so").read_bytes(), "not a patch"),
    }
    files = {name: (loader.sign(data).read_bytes(), why) for name, (data, why) in signed.items()}
    files |= {
        "unsigned": ((build.folder / "digit1").read_bytes(), "not signed"),
        "half": (whole[: len(whole) // 2], "not signed"),
        "changed": (whole.replace(b"right\0", b"wrong\0"), "changed|match"),
        "stranger": (loader.sign(build.folder / "digit1", key=stranger).read_bytes(), "key"),
        "text": (b"a fix", "ELF"),
    }
    for name, (data, _) in files.items():
        (build.patches / name).write_bytes(data)
    loader.sign(forged(build, version, 0), build.patches / "twin")
    *refused, absent, twin = build.run(
        "try", *(f"/p/{name}" for name in [*files, "absent", "twin"])
    ).splitlines()
    for line, (name, (_, why)) in zip(refused, files.items(), strict=True):
        assert re.match(f"9 9 0 /p/{name}: .*({why})", line)
    assert (absent, twin) == ("9 9 0 /p/absent: No such file or directory", "91 91 1 applied")


def test_a_patch_that_was_loaded_before_is_refused_once_it_is_revoked(built, tmp_path):
    build, store = built(), str(tmp_path / "trust")
    patch = build.patch("digit1")
    assert occlum_key(["add", store, str(loader.trust())]) == 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(build.command("obey", store=store), **pipes) as process:
        print("/p/digit1", file=process.stdin, flush=True)
        assert process.stdout.readline() == "91 91 1 applied\n"
        assert occlum_key(["revoke", store, "--binary", str(patch)]) == 0
        assert re.match("9 9 1 .*revoked", process.communicate("/p/digit1\n")[0])
