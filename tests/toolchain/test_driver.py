"""occlum-cc as a stand-in for gcc."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from occlum_verify.common.version import VERSION
from occlum_verify.toolchain._objects import Elf
from occlum_verify.toolchain._source import LABEL_BYTES
from occlum_verify.verifier import verify
from tests.support import loader
from tests.support.toolchain import (
    PROFILES,
    approved,
    choice,
    compile_c,
    compile_files,
    occlum_cc,
    target,
)

COMMAND = Path(sys.executable).with_name("occlum-cc")
HELLO = Path(__file__).resolve().parents[2] / "samples/hello.c"
MAIN = '#include <stdio.h>\nint twice(int);\nint main(void) { printf("%d\\n", twice(21)); }\n'
TWICE = "int twice(int n) { return 2 * n; }\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("main.c").write_text(MAIN)
    Path("twice.c").write_text(TWICE)


def output_of(program):
    result = loader.run(loader.approve(Path(program).resolve()))
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("profile", PROFILES)
def test_the_command_builds_hello_world_silently(profile):
    command = [COMMAND, *choice(profile), "-O2", HELLO, "-o", "hello"]
    done = subprocess.run(command, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    report, wanted = verify(Path("hello").read_bytes()), target(profile)
    assert (report.profile, report.policy_version) == (wanted.profile, wanted.policy)
    assert output_of("hello") == b"Hello, sandbox!\n"


def test_questions(capfd):
    for flag in ("-dumpmachine", "--version", "--help"):
        assert occlum_cc(flag) == 0
    machine, version, usage = capfd.readouterr().out.split("\n", 2)
    assert (version, machine) == (f"occlum-cc {VERSION}", "x86_64-linux-musl")
    assert "--profile=gs|mpx" in usage


@pytest.mark.parametrize("flags", [[], ["-flto"]])
def test_objects_and_archives(flags):
    Path("lib").mkdir()
    assert occlum_cc("-c", "-g", "main.c", "twice.c") == 0
    subprocess.run(["ar", "rcs", "lib/libtwice.a", "twice.o"], check=True)
    assert occlum_cc(*flags, "main.o", "-L", "lib", "-ltwice", "-lm", "-pthread", "-static") == 0
    assert output_of("a.out") == b"42\n"


@pytest.mark.parametrize("profile", ["gs2", "gs1"])
def test_flto_needs_fewer_labels(profile):
    plain = compile_files(["main.c", "twice.c"], "plain", profile).read_bytes()
    whole = compile_files(["main.c", "twice.c"], "whole", profile, ["-O2", "-flto"]).read_bytes()
    assert whole.count(LABEL_BYTES) < plain.count(LABEL_BYTES) * 0.8


def test_flto_keeps_what_a_partial_link_calls():
    Path("other.c").write_text("int other;")
    assert occlum_cc("-r", "main.c", "other.c", "-o", "both.o") == 0
    assert occlum_cc("-flto", "both.o", "twice.c") == 0
    assert output_of("a.out") == b"42\n"


@pytest.mark.parametrize("profile", PROFILES)
def test_assembly_output_can_be_compiled_again(profile):
    assert occlum_cc(*choice(profile), "-S", "-O2", "twice.c") == 0
    assert ("ret" in Path("twice.s").read_text().split()) == (profile == "gs2")
    assert occlum_cc(*choice(profile), "main.c", "twice.s") == 0
    assert output_of("a.out") == b"42\n"


def test_preprocessing_sees_musl_and_not_the_host(capfd):
    Path("include").mkdir()
    Path("include/own.h").write_text("#include <stdio.h>\n#include <linux/futex.h>\nA B\n")
    assert occlum_cc("-E", "-Iinclude", "-DA=one", "-D", "B=two", "-xc", "include/own.h") == 0
    text = capfd.readouterr().out
    assert "one two" in text and "musl" in text and '"/usr/include' not in text


@pytest.mark.parametrize(
    ("flags", "file", "target"),
    [
        (["-MD"], "main.d", "main.o"),
        (["-MMD", "-o", "out/x.o"], "out/x.d", "out/x.o"),
        (["-MD", "-MT", "goal", "-MF", "deps", "-MP"], "deps", "goal"),
    ],
)
def test_dependency_files(flags, file, target):
    Path("out").mkdir()
    assert occlum_cc("-c", "main.c", *flags) == 0
    assert Path(file).read_text().startswith(f"{target}: main.c")


def test_standard_input_and_response_files():
    Path("arguments").write_text("-o 'a program' twice.c")
    subprocess.run([COMMAND, "@arguments", "-xc", "-"], input=MAIN.encode(), check=True)
    assert output_of("a program") == b"42\n"


def test_debug_information_names_the_line():
    elf = compile_files(["main.c", "twice.c"], "a.out", flags=["-g", "-O2"])
    symbols = subprocess.check_output(["nm", elf], text=True).splitlines()
    address = next(line.split()[0] for line in symbols if line.endswith(" twice"))
    assert "twice.c:1" in subprocess.check_output(["addr2line", "-e", elf, address], text=True)


@pytest.mark.parametrize("profile", PROFILES)
def test_strip_changes_nothing_that_is_signed(profile):
    text = "__thread int n = 1; int main(void) { return --n; }"
    for elf in (compile_c(text, ".", profile), compile_files([HELLO], "hello", profile)):
        before = loader.sign(elf).read_bytes()[-176:]
        subprocess.run(["strip", elf], check=True)
        assert loader.approve(elf).read_bytes()[-176:] == before


def test_builds_are_reproducible():
    first, second = (compile_files([HELLO], name, flags=["-O2", "-g"]) for name in "ab")
    assert first.read_bytes() == second.read_bytes()


def test_a_foreign_object_links_and_is_rejected(capfd):
    subprocess.run(["gcc", "-c", "-fPIE", "twice.c"], check=True)
    assert occlum_cc("main.c", "twice.o") == 0
    assert "warning: not compiled by occlum-cc: twice.o" in capfd.readouterr().err
    data = Path("a.out").read_bytes()
    assert "return-instruction" in {finding.rule for finding in verify(data).findings}
    assert Elf(data).section(".occlum.foreign").endswith(b" twice.o\n")


@pytest.mark.parametrize("flags", [[], ["-flto"], ["-s", "-Wl,--gc-sections", "-Wl,-Map=map"]])
def test_foreign_code_that_only_a_pointer_reaches_is_rejected(flags):
    Path("other.c").write_text("void first(void) { for (;;); }\nint main(void) { return 0; }")
    subprocess.run(["gcc", "-c", "-fPIE", "other.c"], check=True)
    assert occlum_cc(*flags, "other.o") == 0
    findings = verify(Path("a.out").read_bytes()).findings
    assert "return-instruction" in {finding.rule for finding in findings}
    assert any("other.o" in (finding.cause or "") for finding in findings)


def test_profiles_cannot_be_mixed(capfd):
    assert occlum_cc("--profile=mpx", "-c", "twice.c") == 0
    assert occlum_cc("main.c", "twice.o") == 1
    assert "compiled for the mpx profile" in capfd.readouterr().err
    assert not Path("a.out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "no input files"),
        ("missing.c", "missing.c: no such file"),
        ("-x fortran main.c", "cannot compile fortran"),
        ("--profile=mpx -shared twice.c", "mpx profile, which has no modules"),
        ("-m32 twice.c", "x86-64 only"),
        ("--profile=sgx main.c", "unknown profile 'sgx'"),
        ("--policy=3 main.c", "unknown policy '3'"),
        ("--policy=2 --profile=mpx main.c", "mpx profile has only policy 1"),
        ("main.c -o", "-o needs a value"),
        ("main.c -o main.c", "both an input and the output"),
        ("-c main.c twice.c -o x.o", "several files"),
        ("main.c", "undefined reference to `twice'"),
        ("main.c twice.c -lz", "cannot find -lz"),
        ("\x1b[2J.c", "\\x1b[2J.c: no such file"),
    ],
)
def test_errors(arguments, message, capfd):
    assert occlum_cc(*arguments.split()) == 1
    assert message in capfd.readouterr().err
    assert sorted(os.listdir()) == ["main.c", "twice.c"]


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("address", ["0", "8", "0x7000000000000"])
def test_a_known_bad_pointer_is_approved_and_faults(profile, address):
    elf = compile_c(f"int main(void) {{ return *(volatile int *){address}; }}", ".", profile)
    assert loader.run(loader.approve(elf)).returncode == 128 + signal.SIGSEGV


def test_magic_that_linking_creates_is_removed():
    def build(room, *flags):
        Path("far.s").write_text(
            f".bss\n.skip {room}\nfar: .skip 4\n"
            ".text\n.globl _start\n_start: mov far(%rip),%eax\nud2\n"
        )
        assert occlum_cc("-c", "far.s") == occlum_cc("-nostdlib", *flags, "far.o") == 0
        return Path("a.out").read_bytes()

    code = Elf(build(8)).section(".text")
    distance = int.from_bytes(code[code.index(b"\x8b\x05") + 2 :][:4], "little")
    room = 8 + 0x1B841F0F - distance
    findings = verify(build(room, "--no-rewrite")).findings
    assert "leaves-code" in {finding.rule for finding in findings}
    build(room)
    approved("a.out")
