"""How a compiler is chosen."""

import shutil
import subprocess

import pytest

from tests.support.toolchain import occlum_cc


@pytest.fixture
def chosen(tmp_path, capfd, monkeypatch):
    """The compiler that these options give, or the error."""
    monkeypatch.setenv("OCCLUM_CC_CACHE", str(tmp_path / "cache"))
    (tmp_path / "a.c").write_text("#ifdef __clang__\nclang\n#else\ngcc\n#endif\n")

    def run(*options):
        status = occlum_cc(*options, "-E", "-P", tmp_path / "a.c")
        said = capfd.readouterr()
        assert status == bool(said.err)
        return (said.err or said.out).strip()

    return run


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_the_option_overrides_the_variable(chosen, monkeypatch):
    assert (chosen(), chosen("--compiler=clang"), chosen("--compiler", "g++")) == (
        "gcc",
        "clang",
        "gcc",
    )
    monkeypatch.setenv("OCCLUM_CC_COMPILER", "clang")
    assert (chosen(), chosen("--compiler=gcc")) == ("clang", "gcc")


def test_a_compiler_is_known_by_its_answer_and_is_asked_once(chosen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script(tmp_path / "my gcc", 'echo >>calls; exec clang "$@"')
    assert [chosen("--compiler=./my gcc") for _ in range(2)] == ["clang", "clang"]
    assert (tmp_path / "calls").read_text() == "\n" * 3
    script(tmp_path / "my gcc", 'exec gcc "$@"')
    assert chosen("--compiler=./my gcc") == "gcc"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("echo hello", "does not answer as a C compiler"),
        ("echo '#define __GNUC__ 12'", "does not compile for x86-64"),
        ("echo '#define __GNUC__ 4'; echo '#define __clang_major__ 13'", "needs 14 or later"),
    ],
)
def test_another_program_is_refused(text, error, chosen, tmp_path):
    assert error in chosen(f"--compiler={script(tmp_path / 'cc', text)}")


def test_a_missing_or_broken_compiler_is_named(chosen, tmp_path):
    assert "cannot find the compiler clang-999" in chosen("--compiler=clang-999")
    script(tmp_path / "cc", "").write_text("no program")
    assert "cc: Exec format error" in chosen(f"--compiler={tmp_path / 'cc'}")


def test_clang_takes_only_a_target_for_x86_64(chosen):
    assert chosen("--compiler=clang", "--target=x86_64-unknown-linux-gnu") == "clang"
    for words in (["--target=aarch64-linux-gnu"], ["-target", "aarch64-linux-gnu"]):
        assert "target aarch64-linux-gnu is not supported" in chosen("--compiler=clang", *words)


def test_occlum_cc_does_not_drive_itself(chosen, monkeypatch):
    monkeypatch.setenv("OCCLUM_CC_COMPILER", shutil.which("occlum-cc"))
    assert "does not answer as a C compiler" in chosen()


def test_clang_finds_no_unused_flag_and_none_of_the_hosts_headers(tmp_path):
    (tmp_path / "a.c").write_text(
        "#include <stdatomic.h>\n#include <cpuid.h>\n#include <stdio.h>\n"
        "#ifdef __GLIBC__\n#error\n#endif\n"
    )
    (tmp_path / "b.S").write_text("#define NAME f\nNAME: ret\n")
    (tmp_path / "c.i").write_text("int n;\n")
    command = ["occlum-cc", "--compiler=clang", "-Werror", "-Wall", "-c"]
    for rest in (["-MD", "a.c", "b.S"], ["c.i"]):
        done = subprocess.run(command + rest, cwd=tmp_path, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
    headers = (tmp_path / "a.d").read_text()
    assert headers.startswith("a.o:") and "musl" in headers and " /usr/include" not in headers
