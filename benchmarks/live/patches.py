"""What patchable functions cost on SQLite's speedtest1, for docs/patches.md.

python -m benchmarks.live.patches [ROUNDS [SIZE]]
"""

import os
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.live import speedtest
from occlum_verify.toolchain import _cache, _libc
from occlum_verify.toolchain._patches.linked import Linked
from tests.support import programs, sources
from tests.support.toolchain import occlum_cc

CHOICES = {"none": [], "global": ["--patchable"], "all": ["--patchable=*"]}


def build(options: list[str], output: Path) -> Path:
    """The options are for the library. speedtest1.c is the same in each."""
    (source, _), flags = programs.recipe("speedtest1")
    library, main = programs.objects("speedtest1", "gs2")

    def compile_library(folder: Path) -> None:
        words = ["--policy=2", "-O2", "-w", *flags, *options]
        assert occlum_cc(*words, "-c", source, "-o", folder / "file.o") == 0

    if options:
        key = _cache.key([*options, _libc.rewriter_key()], [str(source)])
        library = sources.cached(f"patchable-sqlite-{key}", compile_library) / "file.o"
    assert occlum_cc("--policy=2", library, main, "-o", output) == 0
    return output


def side_by_side(commands: dict[str, list[str]], rounds: int) -> dict[str, list[speedtest.Run]]:
    """All at once on one core, so that each meets the same noise. Only CPU time then counts."""
    pinned = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    runs: dict[str, list[speedtest.Run]] = {name: [] for name in commands}
    with ThreadPoolExecutor(len(commands)) as pool:
        for _ in range(rounds):
            names = random.sample(list(commands), len(commands))
            done = pool.map(speedtest.run, [pinned + commands[name] for name in names])
            for name, run in zip(names, done, strict=True):
                runs[name].append(run)
    return runs


def main(rounds: int = 41, size: int = 25) -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = {name: build(options, Path(folder, name)) for name, options in CHOICES.items()}
        commands = {name: speedtest.command(file, size=size) for name, file in files.items()}
        Path(folder, "patches").mkdir()
        watched = ["--patches", f"{folder}/patches"]
        commands["global, watched"] = speedtest.command(files["global"], watched, size)
        commands["none, again"] = commands["none"]
        runs = side_by_side(commands, rounds)
        for name, each in runs.items():
            count = len(Linked(files[name.split(",")[0]].read_bytes()).records)
            print(f"{name:16}{count:5} functions", speedtest.compared(each, runs["none"], "cpu"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
