"""Under policy 2 no program depends on where its window is: here it moves at each system call."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.loader.test_cases import cases
from tests.loader.test_split_stack import EXIT, GETPID, call, program
from tests.support import loader
from tests.support import programs as real

# The others take long, or are about threads, during which the window stays.
FILES = ("descriptors", "files", "heap", "paths", "signals", "space", "stacks")


@pytest.fixture(scope="module")
def moving(tmp_path_factory):
    """Runs one of occlum-load's command lines, and gives its result and the number of moves."""
    loader.loader()
    path = tmp_path_factory.mktemp("moving") / "occlum-load"
    objects = [
        Path("build", source.relative_to(loader.SOURCE).with_suffix(".o"))
        for folder in ("command", "keys", "runtime", "efs", "platform", "core")
        for source in (loader.SOURCE / folder).rglob("*.[cS]")
        if source.parent.name != "absent"
    ]
    flags = ["-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-I.", "-Iruntime", "-Iinclude"]
    words = ["gcc", *flags, Path(__file__).with_name("moving_window.c"), *objects]
    words += ["-Wl,--wrap=gate", "-lsqlite3", "-lsodium", "-pthread", "-o", path]
    subprocess.run(words, cwd=loader.SOURCE, check=True)

    def run(command, **how):
        result = subprocess.run([path, *command[1:]], capture_output=True, timeout=600, **how)
        return result, int(re.findall(rb"(\d+) moves\n$", result.stderr)[0])

    return run


def test_a_real_address_does_not_survive_a_move(moving):
    compare = f"lea data(%rip),%rbp{call(GETPID)}lea data(%rip),%rax; cmp %rax,%rbp; je trap"
    result, moves = moving(loader.command(program(compare + call(EXIT, 7))))
    assert (result.returncode, moves) == (7, 2)


@pytest.mark.parametrize("profile", ["gs2"])
@pytest.mark.parametrize("name", [case for case in cases("CASE") if case.id.startswith(FILES)])
def test_case_in_a_moving_window(moving, sandbox, name):
    result, moves = moving(sandbox.command(name), input=b"")
    assert result.returncode == 0, result.stderr.decode()
    assert moves > 2


@pytest.mark.slow
def test_sqlite_in_a_moving_window(moving, tmp_path):
    script = "create table t(n); insert into t select value from generate_series(1, 50000);"
    script += "create index i on t(-n); vacuum; pragma integrity_check; select sum(n) from t"
    signed = loader.approve(real.program("sqlite", "gs2"))
    result, moves = moving(
        loader.command(signed, "t.db", script, options=["--dir", "."]), cwd=tmp_path
    )
    assert (result.returncode, result.stdout) == (0, b"ok\n1250025000\n"), result.stderr
    assert moves > 1000
