"""What patchable functions cost on SQLite's speedtest1, for docs/patches.md.

python -m benchmarks.live.patches [ROUNDS [SIZE]]
"""

import sys
import tempfile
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


def main(rounds: int = 41, size: int = 25) -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = {name: build(options, Path(folder, name)) for name, options in CHOICES.items()}
        commands = {name: speedtest.command(file, size=size) for name, file in files.items()}
        Path(folder, "patches").mkdir()
        watched = ["--patches", f"{folder}/patches"]
        commands["global, watched"] = speedtest.command(files["global"], watched, size)
        commands["none, again"] = commands["none"]
        runs = speedtest.measure(commands, rounds)
        for name, each in runs.items():
            count = len(Linked(files[name.split(",")[0]].read_bytes()).records)
            print(f"{name:16}{count:5} functions", speedtest.compared(each, runs["none"], "cpu"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
