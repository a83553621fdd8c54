"""The last commit beside the newest release:  python -m benchmarks.release [--rounds N] [PART...]

The parts are `verify`, `build`, `run` and `libos`. Both versions are installed in the same way,
and take turns in each round. A figure is time divided by the release's, so lower is better.
"""

import argparse
import functools
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import libos, overhead, verification
from occlum_verify.toolchain import _tools
from tests.release.releases import RELEASES, ROOT, Version, built
from tests.support import loader
from tests.support.programs import program
from tests.support.sources import source

Measure = Callable[[Version], float]
Rows = Iterator[tuple[str, Measure]]

HELLO = ROOT / "samples/hello.c"
WARM = """
import sys, time, timeit
from occlum_verify.verifier import verify
data = open(sys.argv[1], "rb").read()
print(min(timeit.repeat(lambda: verify(data), timer=time.process_time, number=1, repeat=4)))
"""


def command(name: str, folder: Path, *arguments: object) -> Measure:
    words = list(map(str, arguments))
    return lambda version: overhead.cpu_seconds([str(version.bin / name), *words], folder)


def loading(version: Version, grants: list[str], *arguments: object) -> list[str]:
    options = [word for grant in grants for word in ("--dir", grant)]
    words = [*version.loader("gs"), "--trust", loader.trust(), *options, *arguments]
    return list(map(str, words))


def verify(folder: Path) -> Rows:
    def warm(path: Path, version: Version) -> float:
        return float(version.run("python", "-c", WARM, path).stdout)

    files = {
        "Lua": program("lua", "gs"),
        "SQLite": program("sqlite", "gs"),
        "SQLite, mpx": program("sqlite", "mpx"),
        "10 MB of copies": verification.linked_copies(10, "gs", folder),
    }
    yield "occlum-verify, an empty main", command("occlum-verify", folder, "small.sandbox")
    for name, path in files.items():
        yield f"occlum-verify, {name}", command("occlum-verify", folder, path)
        yield f"Warm verify(), {name}", functools.partial(warm, path)


def build(folder: Path) -> Rows:
    large = source("lua") / "lparser.c"
    for *flags, file in (("-O2", "-c", HELLO), ("-O2", HELLO), ("-O0", "-c", large)):
        title = f"occlum-cc {' '.join(map(str, flags))} {Path(file).name}"
        yield title, command("occlum-cc", folder, *flags, file)
    yield "occlum-cc -O2 -g -c lparser.c", command("occlum-cc", folder, "-O2", "-g", "-c", large)


def run(folder: Path) -> Rows:
    def seconds(words: list[object], text: Path, version: Version) -> float:
        grants = [str(folder), f"{ROOT}:ro", f"{_tools.libc_sources()}:ro"]
        return overhead.cpu_seconds(loading(version, grants, *words), folder, text)

    for name in overhead.PROGRAMS:
        arguments, text = overhead.workload(name, folder, 4)
        signed = loader.approve(program(name, "gs"))
        yield f"occlum-load, {name}", functools.partial(seconds, [signed, *arguments], text)


def calls(folder: Path) -> Rows:
    def nanoseconds(words: tuple[object, ...], version: Version) -> float:
        probe = loading(version, [f"{folder}:ro"], folder / "probe.sandbox", *words)
        return float(subprocess.check_output(probe))

    for title, words in {
        "Null call": ("call", 2_000_000),
        "Spawn and wait, small": ("spawn", 1000, folder / "small.sandbox"),
        "Spawn and wait, 10 MB": ("spawn", 1000, folder / "large.sandbox"),
        "Pipe, 64-byte writes": ("pipe", 500_000, 64),
        "Pipe, 4,096-byte writes": ("pipe", 200_000, 4096),
        "Pipe, 65,536-byte writes": ("pipe", 16_000, 65536),
    }.items():
        yield title, functools.partial(nanoseconds, words)
    yield "lighttpd", lambda version: 1 / libos.requests_a_second(folder, version.loader("gs"))


PARTS = {"verify": verify, "build": build, "run": run, "libos": calls}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    commit = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
    versions = {"release": built(list(RELEASES)[-1]), "head": built("head", commit)}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        libos.build(folder)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        print("| | Median | Quartiles | Fastest rounds |\n|---|---|---|---|")
        for title, measure in (row for part in options.parts for row in PARTS[part](folder)):
            runs: dict[str, Callable[[], float]] = {
                side: functools.partial(measure, version) for side, version in versions.items()
            }
            overhead.interleaved(runs, 1)  # fills the caches
            times = overhead.interleaved(runs, options.rounds)
            row = "| {} | {ratio:.2f} | {low:.2f} to {high:.2f} | {best:.2f} |"
            print(row.format(title, **overhead.ratio(times["head"], times["release"])), flush=True)


if __name__ == "__main__":
    main()
