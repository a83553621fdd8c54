"""What build systems ask of a compiler."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from occlum_verify.common.version import VERSION
from occlum_verify.toolchain._driver import main_cxx
from occlum_verify.toolchain._objects import Elf
from tests.support import loader
from tests.support.toolchain import approved, compile_c, occlum_cc

PROGRAM = "int main(void) { return 42; }"


@pytest.fixture
def ask(capfd):
    def answer(*question):
        assert occlum_cc(*question) == 0
        return "".join(capfd.readouterr()).rstrip("\n")

    return answer


def native(*command):
    return subprocess.check_output(command, text=True).rstrip("\n")


def test_the_version_is_followed_by_the_compilers_own(ask, capfd):
    assert ask("--version") == f"occlum-cc {VERSION}\n{native('gcc', '--version')}"
    with_clang = ask("--compiler=clang", "--version")
    assert with_clang == f"occlum-cc with {native('clang', '--version')}\nocclum-cc {VERSION}"
    assert main_cxx(["--version"]) == 0
    assert capfd.readouterr().out.startswith(f"occlum-c++ {VERSION}\n")


@pytest.mark.parametrize("question", ["-Wl,--version", "-Xlinker --version", "-O2 -Wl,-v"])
def test_the_linker_names_itself_with_no_input(ask, question):
    assert ask(*question.split()).splitlines()[0] == native("ld", "-v")
    assert os.listdir() == []


def test_other_linker_options_still_need_an_input(capfd):
    assert occlum_cc("-Wl,--gc-sections") == 1
    assert "no input files" in capfd.readouterr().err


def test_every_answer_names_the_same_machine(ask):
    assert ask("-dumpmachine") == ask("-print-multiarch") == "x86_64-linux-musl"
    lines = ask("-v").splitlines()
    assert "Target: x86_64-linux-musl" in lines and lines[-1].startswith("gcc version")
    assert ask("-dumpversion") == native("gcc", "-dumpversion")


def test_no_file_of_the_hosts_libc_is_named(ask):
    libc = Path(ask("-print-file-name=libc.a"))
    assert b"__occlum_gate" in libc.read_bytes()
    assert ask("--print-file-name=libm.a") == ask("-print-libgcc-file-name") == str(libc)
    assert ask("--profile=mpx", "-print-file-name=libc.a") != str(libc)
    assert ask("-print-search-dirs").splitlines()[-1] == f"libraries: ={libc.parent}"
    for name in ("libc.so", "libc.so.6", "crti.o"):
        assert ask(f"-print-file-name={name}") == name != native("gcc", f"-print-file-name={name}")
    assert Path(ask("-print-file-name=include"), "stddef.h").is_file()


@pytest.mark.parametrize("policy", ["1", "2"])
def test_the_libc_that_is_named_can_be_linked(ask, policy):
    libc = ask(f"--policy={policy}", "-print-libgcc-file-name")
    elf = compile_c(PROGRAM, ".", f"gs{policy}", ["-nodefaultlibs", libc])
    assert loader.run(loader.approve(elf)).returncode == 42


def test_the_linker_that_is_named_has_shared_libraries_only_in_gs(ask):
    assert "supported targets" in native(ask("-print-prog-name=ld"), "--help")
    linker = ask("--profile=mpx", "-print-prog-name=ld")
    assert native(linker, "-v") == native("ld", "-v")
    assert "supported targets" in native("ld", "--help")
    assert "supported targets" not in native(linker, "-m", "elf_x86_64", "--help")
    run = subprocess.run([linker, "-shared", "a.o"], capture_output=True, text=True)
    assert run.returncode == 1 and "use occlum-cc -shared" in run.stderr
    assert ask("-print-prog-name=cc1") == native("gcc", "-print-prog-name=cc1")


@pytest.mark.parametrize(
    ("flags", "tools"),
    [("-E", "cc1"), ("-S", "cc1"), ("-c", "cc1 as"), ("-lm", "cc1 as ld")],
)
def test_three_hashes_show_the_commands_and_run_none(ask, flags, tools):
    Path("a.c").write_text("#error compiled")
    lines = [line for line in ask("-###", "a.c", flags).splitlines() if line.startswith(" ")]
    assert [Path(shlex.split(line)[0]).name for line in lines] == tools.split()
    assert os.listdir() == ["a.c"]


def test_a_build_id_is_kept_only_if_it_is_asked_for(capfd):
    elf = approved(compile_c(PROGRAM, ".", flags=["-Wl,--build-id=0xc0ffee00"]))
    assert capfd.readouterr().err == ""
    subprocess.run(["strip", elf], check=True)
    assert "Build ID: c0ffee00" in native("readelf", "-n", elf)
    assert loader.run(loader.approve(elf)).returncode == 42
    assert not Elf(compile_c(PROGRAM, ".").read_bytes()).section(".note.gnu.build-id")


def test_gccs_own_libraries_change_nothing():
    plain = compile_c(PROGRAM, ".").read_bytes()
    assert compile_c(PROGRAM, ".", flags=["-O2", "-lgcc_eh", "-lgcc_s"]).read_bytes() == plain


def test_cxx_has_the_large_file_names_as_with_glibc():
    Path("a.cc").write_text("#include <stdio.h>\noff64_t at(FILE *f) { return ftello64(f); }\n")
    assert main_cxx(["-Wall", "-Werror", "-fsyntax-only", "a.cc"]) == 0
