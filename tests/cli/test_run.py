"""occlum-run, and the CMake toolchain file."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from occlum_verify.cli import _run
from tests.cli import tools

ECHO = r"""
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv)
{
    FILE *file = fopen("granted.txt", "r");
    printf("%s %s %s %c\n", GREETING, argv[1], getenv("WHO"), file ? getc(file) : '?');
    fflush(stdout);
    return getchar();
}
"""


@pytest.fixture
def environment(here):
    Path("scratch").mkdir()
    yield tools.environment(loader=True, TMPDIR=str(here / "scratch"))
    deadline = time.monotonic() + 60  # a session of --dev is cleared away just after its command
    while any(Path("scratch").glob("occlum-dev-*")) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert os.listdir("scratch") == []


@pytest.mark.parametrize("profile", ["gs", "mpx"])
def test_options_arguments_input_and_status_reach_their_places(environment, profile):
    Path("echo.c").write_text(ECHO)
    Path("granted.txt").write_text("x")
    options = ["--profile", profile, "--dir", os.getcwd(), "-D", 'GREETING="hi"', "--env=WHO=me"]
    run = tools.run("occlum-run", *options, "echo.c", "--", "--help", env=environment, input="\7")
    assert (run.returncode, run.stdout, run.stderr) == (7, "hi --help me x\n", "")


def test_a_rejected_program_is_explained_and_not_run(environment):
    run = tools.run("occlum-run", "bad.elf", env=environment)
    assert (run.returncode, run.stdout) == (126, "")
    assert "error[forbidden-instruction]" in run.stderr


def test_a_compile_error_exits_125(environment):
    Path("broken.c").write_text("int main(void) { return nothing; }\n")
    run = tools.run("occlum-run", "broken.c", env=environment)
    assert run.returncode == 125 and "broken.c:1" in run.stderr


def test_a_signal_stops_the_program_and_leaves_no_files(environment):
    Path("echo.c").write_text(ECHO)
    command = ["occlum-run", "-DGREETING=argv[1]", "--env", "WHO=me", "echo.c", "--", "a"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        assert process.stdout.readline() == b"a a me ?\n"
        process.terminate()
        assert process.wait(600) == 128 + signal.SIGTERM


def test_without_a_loader_it_says_how_to_build_one(here, monkeypatch, capfd):
    monkeypatch.delenv("OCCLUM_LOAD", raising=False)
    monkeypatch.setattr(_run.shutil, "which", lambda *_, **__: None)
    assert _run.main(["good.elf"]) == 125
    assert "make -C enclave-loader" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("profile", "policy"),
    [
        ("gs", ""),
        ("gs", "2"),
        pytest.param("gs", "1", marks=pytest.mark.slow),
        pytest.param("mpx", "", marks=pytest.mark.slow),
    ],
)
def test_the_cmake_sample_builds_verifies_and_passes_its_test(environment, profile, policy):
    toolchain = tools.run("occlum-run", "--print-cmake-toolchain").stdout.strip()
    sample = tools.ROOT / "samples" / "ci" / "cmake"
    configure = [
        "-S",
        sample,
        "-B",
        "build",
        "--toolchain",
        toolchain,
        f"-DOCCLUM_PROFILE={profile}",
        *([f"-DOCCLUM_POLICY={policy}"] if policy else []),
    ]
    for command, expected in (
        (["cmake", *configure], "Build files have been written"),
        (["cmake", "--build", "build"], f"greeter: approved ({profile} profile, policy {policy}"),
        (["ctest", "--test-dir", "build", "--output-on-failure"], "100% tests passed"),
    ):
        run = tools.run(*command, env=environment)
        assert run.returncode == 0 and expected in run.stdout, run.stdout + run.stderr
