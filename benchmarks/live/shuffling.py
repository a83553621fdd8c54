"""What shuffling costs speedtest1, and how long it pauses a program of that size.

    python -m benchmarks.live.shuffling [--size N] [--rounds N] [--json FILE] [--chart FILE] [MS...]

Each cost is a ratio within one round. It fails if 50 ms costs over 2.3% beside the plain build.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.live import speedtest
from benchmarks.overhead import Figures
from occlum_verify.toolchain import _cache
from tests.support import loader
from tests.support.programs import objects, program
from tests.support.sources import cached
from tests.support.toolchain import compile_files

PROBE = Path(__file__).with_name("pause_probe.c")
INTERVALS = (1000, 200, 50, 10, 5, 2, 1)  # in milliseconds
TARGET_INTERVAL, TARGET = 50, 1.023
_PAUSES = 20  # at least so many at each interval


def costs(intervals: list[int], size: int, rounds: int) -> dict[str, Figures]:
    shuffled = program("speedtest1", "gs2", "--shuffle")
    commands = {
        "plain": speedtest.command(program("speedtest1", "gs2"), size=size),
        "whole": speedtest.command(program("speedtest1", "gs2", "-flto"), size=size),
        "once": speedtest.command(shuffled, size=size),
        **{str(each): speedtest.command(shuffled, _every(each), size) for each in intervals},
    }
    runs = speedtest.measure(commands, rounds)
    return {
        name: {
            "seconds": round(statistics.median(each.seconds for each in own), 3),
            "time": speedtest.compared(own, runs["plain"]),
            "cpu": speedtest.compared(own, runs["plain"], "cpu"),
        }
        for name, own in runs.items()
    }


def _every(milliseconds: int) -> list[str]:
    return ["--shuffle", f"{milliseconds}ms"]


def _probe() -> Path:
    """It holds all of SQLite, since a switch takes longer the more code there is."""
    flags = ["--shuffle", "-O2", "-Wall", "-Wextra", "-Werror"]
    key = _cache.key([str(program("speedtest1", "gs2", "--shuffle"))], [PROBE])

    def build(folder: Path) -> None:
        compile_files([PROBE, objects("speedtest1", "gs2")[0]], folder / "probe", "gs2", flags)

    return loader.approve(cached(f"pause-probe-{key}", build) / "probe")


def pauses(probe: Path, interval: int) -> Figures:
    seconds = max(1, (_PAUSES + 0.5) * interval / 1000)
    command = loader.command(probe, seconds, options=_every(interval))
    found = list(map(float, subprocess.check_output(command).split()))
    low, *_, high = statistics.quantiles(found, n=10, method="inclusive")
    rate = round(len(found) / seconds, 1)
    return {"median": statistics.median(found), "low": low, "high": high, "per_second": rate}


def _percent(spread: Figures) -> str:
    ratio, low, high = (100 * (spread[each] - 1) for each in ("ratio", "low", "high"))
    return f"{ratio:+.1f}% ({low:+.1f} to {high:+.1f})"


def show(figures: dict[str, Figures]) -> None:
    titles = {"whole": "`-flto`, with no table", "once": "Placed at random once"}
    print(f"Plain: {figures['plain']['seconds']} s\n")
    print("| | Time | Fastest runs | CPU time | Pause | Shuffles a second |")
    print("|---|---:|---:|---:|---:|---:|")
    for name, row in figures.items():
        cells = [titles.get(name, f"Every {name} ms"), _percent(row["time"])]
        cells += [f"{row['time']['best'] - 1:+.1%}", _percent(row["cpu"])]
        if pause := row.get("pause"):
            cells += [f"{pause['median']:.0f} µs", f"{pause['per_second']:.0f}"]
        if name != "plain":
            print("|", " | ".join(cells + [""] * (6 - len(cells))), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("intervals", nargs="*", type=int, default=INTERVALS)
    parser.add_argument("--size", type=int, default=50, help="speedtest1's")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    probe = _probe()
    figures = costs(options.intervals, options.size, options.rounds)
    for each in options.intervals:
        figures[str(each)]["pause"] = pauses(probe, each)
    show(figures)
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1) + "\n")
    if options.chart:
        from benchmarks.live.shuffling_chart import draw

        draw(figures, TARGET_INTERVAL, TARGET, options.chart)
    row = figures.get(str(TARGET_INTERVAL))
    if row and max(row["time"]["ratio"], row["time"]["best"]) > TARGET:
        sys.exit(f"shuffling every {TARGET_INTERVAL} ms costs over {TARGET - 1:.1%}")


if __name__ == "__main__":
    main()
