"""Unmodified real programs are approved, and do in the sandbox what they do natively."""

import bz2
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from occlum_verify.toolchain._tools import include_flags, libc_sources
from occlum_verify.verifier import stages
from tests.support import loader
from tests.support.programs import program
from tests.support.sources import run, source
from tests.support.toolchain import PROFILES

HERE = Path(__file__).parent
COMPILER = Path(sys.executable).with_name("occlum-cc")
VARIANTS = [
    *PROFILES,
    pytest.param("gs2 -flto", marks=pytest.mark.slow),
    pytest.param("gs2 --random-heap", marks=pytest.mark.slow),
    pytest.param("gs1 -flto", marks=pytest.mark.slow),
    pytest.param("mpx -flto", marks=pytest.mark.slow),
    pytest.param("mpx --no-check-elimination", marks=pytest.mark.slow),
]
# musl accepts any locale's name and still behaves as C, sandboxed or not. This has the suite skip
# its checks of pt_BR, as it does wherever that locale is not installed.
ONLY_THE_C_LOCALE = """
local set = os.setlocale
function os.setlocale(name, ...) return (name == nil or name == "C") and set(name, ...) or nil end
"""


def sandboxed(elf, *arguments, **options):
    result = loader.run(loader.approve(elf), *arguments, timeout=3600, **options)
    assert result.returncode == 0, result.stdout[-500:] + result.stderr[-1000:]
    return result.stdout


def native(name, *arguments, **options):
    return subprocess.check_output([program(name, "native"), *arguments], **options)


@pytest.fixture(scope="module")
def text():
    return b"".join(path.read_bytes() for path in sorted(source("lua").glob("*.c")))


@pytest.mark.parametrize("variant", VARIANTS)
def test_lua(variant):
    script = HERE / "workload.lua"
    output = sandboxed(program("lua", *variant.split()), script, options=["--dir", HERE])
    assert output == native("lua", script) and output.startswith(b"75025\t")


@pytest.mark.parametrize("variant", VARIANTS)
def test_lua_passes_the_portable_part_of_its_suite(variant, tmp_path):
    suite = shutil.copytree(source("lua") / "testes", tmp_path / "testes")
    options = ["--dir", suite, "--dir", f"{tmp_path}:/tmp", "--env", "PATH=/"]
    arguments = ["-e", "_U=true", "-e", ONLY_THE_C_LOCALE, "all.lua"]
    output = sandboxed(program("lua", *variant.split()), *arguments, options=options, cwd=suite)
    assert b"final OK !!!" in output


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_sqlite(variant, tmp_path):
    script, database = (HERE / "workload.sql").read_bytes(), tmp_path / "items.db"
    elf = program("sqlite", *variant.split())
    output = sandboxed(elf, "-bail", database, options=["--dir", tmp_path], input=script)
    assert output == native("sqlite", "-bail", input=script) and output.endswith(b"\nok\n")
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("SELECT count(*) FROM item").fetchone() == (3000,)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", ["zlib", "bzip2", pytest.param("zstd", marks=pytest.mark.slow)])
def test_compression(name, variant, text):
    output = sandboxed(program(name, *variant.split()), input=text)
    assert output == native(name, input=text) and 0 < len(output) < len(text) / 3


@pytest.mark.slow
@pytest.mark.parametrize("profile", PROFILES)
def test_tcc(profile, tmp_path):
    headers = [*(f"-I{each}" for each in include_flags()[2:9:2]), f"-I{source('tcc')}/include"]
    arguments = ["-c", "-nostdinc", *headers, source("lua") / "onelua.c", "-o"]
    granted = (tmp_path, source("lua"), source("tcc"), libc_sources())
    options = [word for each in granted for word in ("--dir", each)]
    sandboxed(program("tcc", profile), *arguments, tmp_path / "inside.o", options=options)
    native("tcc", *arguments, tmp_path / "outside.o")
    assert (tmp_path / "inside.o").read_bytes() == (tmp_path / "outside.o").read_bytes()


@pytest.mark.parametrize(
    "name", ["lua", *(pytest.param(each, marks=pytest.mark.slow) for each in ("sqlite", "zstd"))]
)
def test_the_quick_analysis_is_enough_for_policy_2(name):
    assert stages.check(program(name, "gs2").read_bytes(), None).analysis.quick


def test_make_builds_bzip2(tmp_path, text):
    folder = shutil.copytree(source("bzip2"), tmp_path / "bzip2")
    run(["make", "-j2", f"CC={COMPILER}", "bzip2"], folder)
    assert sandboxed(folder / "bzip2", "-c", input=text) == bz2.compress(text)


@pytest.mark.slow
def test_configure_and_libtool_build_sqlite(tmp_path):
    switches = ["--host=x86_64-linux-musl", "--disable-shared", "--disable-tcl"]
    run(["sh", source("sqlite") / "configure", *switches, f"CC={COMPILER}", "CFLAGS=-O0"], tmp_path)
    run(["make", "sqlite3"], tmp_path)
    assert sandboxed(tmp_path / "sqlite3", ":memory:", "SELECT 6 * 7") == b"42\n"
