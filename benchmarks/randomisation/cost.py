"""The random heap's CPU time and peak resident memory, beside the plain heap's."""

import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.overhead import ROOT, ratio, together, workload
from occlum_verify.toolchain._tools import libc_sources
from tests.support import loader, toolchain
from tests.support.programs import program
from tests.support.sources import CACHE

_PROBE = Path(__file__).with_name("allocations.c")
_HEAPS = {"plain": [], "random": ["--random-heap"]}
_LOOPS = {  # the size, the blocks that are live at once, and the rounds
    "Start, one block, exit": (128, 1, 1),
    "1,000 blocks of 128 bytes, 1,000 times": (128, 1000, 1000),
    "One block of 128 bytes, 5,000,000 times": (128, 1, 5_000_000),
    "1,000 blocks of 4 KiB, 100 times": (4 << 10, 1000, 100),
    "One block of 200 KiB, 20,000 times": (200 << 10, 1, 20_000),
    "One block of 2 MiB, 500 times": (2 << 20, 1, 500),
}
_PROGRAMS = {"lua": "Lua", "speedtest1": "SQLite's `speedtest1`", "tcc": "tcc, compiling SQLite"}


def _workloads(folder: Path) -> Iterator[tuple[str, dict[str, list[str]], Path]]:
    probes = {
        heap: loader.approve(
            toolchain.compile_files([_PROBE], folder / heap, "gs2", ["-O2", *flags])
        )
        for heap, flags in _HEAPS.items()
    }
    for title, arguments in _LOOPS.items():
        commands = {heap: loader.command(probe, *arguments) for heap, probe in probes.items()}
        yield title, commands, _PROBE
    grants = [f"--dir={each}:ro" for each in (ROOT / "tests", CACHE, libc_sources())]
    for name, title in _PROGRAMS.items():
        words, text = workload(name, folder, 4)
        commands = {
            heap: loader.command(
                loader.approve(program(name, "gs2", *flags)),
                *words,
                options=[*grants, f"--dir={folder}"],
            )
            for heap, flags in _HEAPS.items()
        }
        yield title, commands, text


def _peak_mib(command: list[str], folder: Path) -> float:
    """A child of Python's would start with Python's peak."""
    timed = ["/usr/bin/time", "-f%M", f"-o{folder}/peak", *command]
    subprocess.run(timed, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return int((folder / "peak").read_text()) / 1024


def table(folder: Path, rounds: int) -> list[str]:
    lines = [
        "| Workload | Plain | Random ÷ plain | Quartiles | Plain, MiB | Random, MiB |",
        "|---|---:|---:|---:|---:|---:|",
    ]
    for title, commands, text in _workloads(folder):
        times = together(commands, folder, text, rounds)
        found = ratio(times["random"], times["plain"])
        cells = [
            f"{1000 * statistics.median(times['plain']):,.1f} ms",
            f"{found['ratio']:.2f}",
            f"{found['low']:.2f} to {found['high']:.2f}",
        ]
        for command in commands.values():
            cells.append(f"{statistics.median(_peak_mib(command, folder) for _ in range(3)):.1f}")
        lines.append(f"| {title} | {' | '.join(cells)} |")
    return lines
