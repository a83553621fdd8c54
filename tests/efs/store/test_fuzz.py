"""libFuzzer on the header: only an unchanged copy opens, and at a bounded cost."""

import subprocess

import pytest

from tests.efs.store import build
from tests.support.fuzzing import with_own_memory


@pytest.mark.parametrize("runs", [30_000, pytest.param(2_000_000, marks=pytest.mark.slow)])
def test_no_header_but_the_genuine_one_opens(runs, tmp_path):
    sources = [*sorted(build.LIBRARY.glob("store/*.c")), build.HERE / "header_fuzzer.c"]
    flags = ["-O1", "-fsanitize=fuzzer", *build.SANITIZED, "-Wl,--wrap=crypto_pwhash"]
    fuzzer = build.compiled("fuzzer", sources, *flags, compiler="clang")
    for choices in range(32):  # and a change to each field of the preamble
        for offset in range(0, 28, 4):
            (tmp_path / f"{choices}-{offset}").write_bytes(bytes([choices, *bytes(offset), 3]))
    words = [fuzzer, tmp_path, "-seed=1", f"-runs={runs}", "-max_len=801", "-len_control=0"]
    words = with_own_memory(words)
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-4000:]
    assert f"Done {runs} runs" in done.stderr
