"""The cache that holds libc, under parallel and interrupted builds."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from occlum_verify.toolchain import _cache
from occlum_verify.toolchain._tools import BuildError
from tests.support import loader

COMMAND = Path(sys.executable).with_name("occlum-cc")
HELLO = Path(__file__).resolve().parents[2] / "samples/hello.c"


def test_one_of_many_callers_builds(tmp_path):
    built = []

    def build(folder):
        built.append(folder)
        Path(folder, "file").write_text("whole")

    def use(_):
        return Path(_cache.entry("entry", build, str(tmp_path)), "file").read_text()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(use, range(32))) == {"whole"}
    assert len(built) == 1


def test_an_interrupted_entry_is_built_again(tmp_path):
    def interrupted(folder):
        Path(folder, "first").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        _cache.entry("entry", interrupted, str(tmp_path))
    folder = _cache.entry("entry", lambda new: Path(new, "second").touch(), str(tmp_path))
    assert sorted(os.listdir(folder)) == ["first", "second"]


def test_an_unwritable_cache_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BuildError, match="set OCCLUM_CC_CACHE"):
        _cache.entry("entry", print, str(tmp_path / "file"))


@pytest.mark.slow
def test_first_use_survives_a_kill_and_parallel_callers(tmp_path):
    environment = os.environ | {"OCCLUM_CC_CACHE": str(tmp_path / "cache")}

    def start(name):
        command = [COMMAND, HELLO, "-o", tmp_path / name]
        return subprocess.Popen(command, env=environment, process_group=0)

    first = start("killed")
    while len(list(tmp_path.glob("cache/*/*.partial/*/*.done"))) < 3:
        assert first.poll() is None
        time.sleep(0.05)
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    assert [each.wait() for each in [start(name) for name in "abc"]] == [0, 0, 0]
    assert loader.run(loader.approve(tmp_path / "c")).stdout == b"Hello, sandbox!\n"
