"""LevelDB's own tests."""

import re

import pytest

from tests.programs.cxx import leveldb
from tests.support import loader

pytestmark = pytest.mark.slow

NAMES = """
    arena autocompact bloom c cache coding corruption crc32c db dbformat env env_posix
    fault_injection filename filter_block hash issue178 issue200 issue320 log logging memenv
    no_destructor recovery skiplist status table version_edit version_set write_batch
"""
# It races with a compaction, and on Linux too it often loses: on one core, or in tmpfs.
RACY = "DBTest.HiddenValuesAreRemoved"


def run(name, folder, *arguments) -> tuple[int, str]:
    signed = loader.approve(leveldb.program(f"{name}_test", "gs2"), folder / "test")
    signed.chmod(0o755)  # env_posix_test starts itself
    options = ["--dir", folder, "--env", "BENCHMARK_FILTER=none"]
    result = loader.run(signed, *arguments, options=options, timeout=3600)
    return result.returncode, (result.stderr + result.stdout).decode(errors="replace")


def test_no_program_is_left_out():
    assert {path.stem for path in leveldb.suite()} == {f"{name}_test" for name in NAMES.split()}


@pytest.mark.parametrize("name", NAMES.split())
def test_a_program_of_the_suite_passes(name, tmp_path):
    status, report = run(name, tmp_path, *([f"--gtest_filter=-{RACY}"] if name == "db" else []))
    assert status == 0, report[-4000:]
    print(re.search(r"(?m)^(\[  PASSED  \] [1-9].*|PASS)$", report)[0])


def test_the_racy_test_can_pass(tmp_path):
    _, report = run("db", tmp_path, f"--gtest_filter={RACY}", "--gtest_repeat=30")
    assert f"[       OK ] {RACY}" in report
