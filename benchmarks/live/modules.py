"""Measures what SQLite costs as a module, and a load beside Linux's, for docs/modules.md."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.live import speedtest
from benchmarks.overhead import Figures
from occlum_verify.toolchain import _cache
from tests.dl.building import NATIVE, Folder
from tests.support import programs, sources

PROBE = Path(__file__).with_name("modules_probe.c")
SMALL = Path(__file__).parents[2] / "samples/module/greeter.c"


def sqlite(folder: Folder) -> Path:
    (library, _), flags = programs.recipe("speedtest1")
    flags = [*flags, "-fPIC"]
    if folder.target != NATIVE:
        return folder.module("sqlite", programs.first_object(library, flags, 2))
    command = ["gcc", "-c", "-O2", "-w", *flags, library, "-o", "file.o"]
    key = _cache.key([_cache.tool_identity("gcc"), *map(str, command)], [])
    built = sources.cached(f"sqlite-native-pic-{key}", lambda new: sources.run(command, new))
    return folder.module("sqlite", built / "file.o")


def run_time(folder: Folder, rounds: int, size: int) -> Figures:
    static = programs.program("speedtest1", "gs2")
    main = programs.objects("speedtest1", "gs2")[1]
    commands = {name: speedtest.command(static, size=size) for name in ("static", "static again")}
    sqlite(folder)
    host = folder.program("speedtest1", main, "-lsqlite")
    commands["module"] = speedtest.command(host, [f"--dir={folder.path}:/lib:ro"], size)
    runs = speedtest.measure_together(commands, rounds)
    baseline = runs.pop("static")
    return {name: speedtest.compared(each, baseline, "cpu") for name, each in runs.items()}


def load_time(folders: list[Folder], rounds: int) -> Figures:
    """Median microseconds. Each round is a process, whose first load is counted apart."""
    times: dict[str, list[float]] = {}
    for folder in folders:
        folder.program("probe", PROBE)
        folder.module("small", folder.object(SMALL))
        sqlite(folder)
    for _ in range(rounds):
        for name in ("small", "sqlite"):
            for folder in folders:
                words = folder.command("probe", folder.path / f"lib{name}.so", 21)
                lines = subprocess.check_output(words, text=True).splitlines()
                opens, closes = zip(*(map(float, line.split()) for line in lines), strict=True)
                parts = {"first dlopen": opens[:1], "dlopen": opens[1:], "dlclose": closes}
                for what, values in parts.items():
                    times.setdefault(f"{name}, {what}, {folder.target}", []).extend(values)
    return {name: round(statistics.median(each)) for name, each in sorted(times.items())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("run", "load"))
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--size", type=int, default=100, help="speedtest1's")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as inside, tempfile.TemporaryDirectory() as outside:
        folders = [Folder(Path(inside), "gs2"), Folder(Path(outside), NATIVE)]
        if arguments.only != "load":
            print(json.dumps(run_time(folders[0], arguments.rounds, arguments.size), indent=1))
        if arguments.only != "run":
            print(json.dumps(load_time(folders, arguments.rounds), indent=1))


if __name__ == "__main__":
    main()
