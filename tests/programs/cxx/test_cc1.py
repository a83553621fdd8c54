"""gcc's cc1 writes the same assembly in the sandbox as on Linux."""

import subprocess

import pytest

from tests.programs.cxx import cc1, running, trees
from tests.support import programs, sources

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("cc1")


@pytest.fixture(scope="module")
def compile_(work):
    """Gives what each side printed and its status."""
    starters = [running.starter(cc1.program(side), side, work) for side in trees.SIDES]

    def both(*arguments):
        commands = [start("-quiet", "-nostdinc", *arguments, "-o", "-") for start in starters]
        results = [subprocess.run(each, cwd=work, capture_output=True, env={}) for each in commands]
        return [(each.returncode, each.stdout, each.stderr) for each in results]

    return both


def test_sqlite_compiles_to_the_same_assembly_which_works(compile_, work):
    files, flags = programs.recipe("speedtest1")
    for path in files:
        name = running.preprocessed(path, work, *flags)
        linux, sandbox = compile_("-O2" if path.stem == "sqlite3" else "-O3", "-w", name)
        assert (sandbox[0], sandbox[2]) == (0, b"")
        is_same = sandbox == linux  # or pytest would compare megabytes
        assert is_same
        (work / f"{path.stem}.s").write_bytes(sandbox[1])
    sources.run(["musl-gcc", "-static", "sqlite3.s", "speedtest1.s", "-o", "speedtest1"], work)
    sources.run(["./speedtest1", "--size", "1", "--verify", ":memory:"], work)


def test_it_folds_with_gmp_mpfr_and_mpc(compile_, work):
    (work / "fold.c").write_text(
        "double f(void) { return __builtin_tgamma(6); }\n"
        "_Complex double g(void) { return __builtin_cpow(1.5 + 2i, 0.3i); }\n"
    )
    linux, sandbox = compile_("-O2", "-g", "fold.c")
    assert sandbox == linux
    assert b"\tcall" not in sandbox[1] and b"\tjmp" not in sandbox[1]
    assert b"\t.long\t1079902208\n" in sandbox[1]  # the upper half of 120.0


def test_it_reports_an_error(compile_, work):
    (work / "wrong.c").write_text("int count;\nint f(void) { return cuont; }\n")
    linux, sandbox = compile_("wrong.c")
    assert sandbox == linux
    assert sandbox[0] == 1 and b"did you mean 'count'?" in sandbox[2]
