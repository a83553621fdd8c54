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

STATEMENTS = ("exec", "prepare*", "bind_*", "step", "column_*", "reset", "finalize")
UNUSED = "#include <occlum/patch.h>\nOCCLUM_PATCHABLE int unused(void) { return 0; }\n"
CHOICES = {
    "none": [],
    "statements": [f"--patchable=sqlite3_{each}" for each in STATEMENTS],
    "global": ["--patchable"],
    "all": ["--patchable=*"],
}


def build(options: list[str], output: Path, *more: Path) -> Path:
    """The options are for the library. speedtest1.c is the same in each."""
    (source, _), flags = programs.recipe("speedtest1")
    library, main = programs.objects("speedtest1", "gs2")

    def compile_library(folder: Path) -> None:
        words = ["--policy=2", "-O2", "-w", *flags, *options]
        assert occlum_cc(*words, "-c", source, "-o", folder / "file.o") == 0

    if options:
        key = _cache.key([*options, _libc.rewriter_key()], [str(source)])
        library = sources.cached(f"patchable-sqlite-{key}", compile_library) / "file.o"
    assert occlum_cc("--policy=2", library, main, *more, "-o", output) == 0
    return output


def main(rounds: int = 7, size: int = 100) -> None:
    with tempfile.TemporaryDirectory() as folder:
        files = {name: build(options, Path(folder, name)) for name, options in CHOICES.items()}
        Path(folder, "unused.c").write_text(UNUSED)
        files["unused"] = build([], Path(folder, "unused"), Path(folder, "unused.c"))
        commands = {name: speedtest.command(file, size=size) for name, file in files.items()}
        Path(folder, "patches").mkdir()
        watched = ["--patches", f"{folder}/patches"]
        commands["statements, watched"] = speedtest.command(files["statements"], watched, size)
        runs = speedtest.measure_together(commands, rounds)
        for name, each in runs.items():
            count = len(Linked(files[name.split(",")[0]].read_bytes()).records)
            print(f"{name:20}{count:5} functions", speedtest.compared(each, runs["none"], "cpu"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
