"""fish and gcc's cc1 in the library OS beside Linux, in the gs profile under policy 2:

    python -m benchmarks.cxx_programs [--rounds N] [--only NAME]

Times are CPU time. Linux runs the same assembly unrewritten, with the same libraries.
The first run compiles both programs, which takes about 40 minutes of CPU time.
"""

import argparse
import resource
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks import libos_programs, overhead
from benchmarks.libos import SIDES, compare
from tests.programs.cxx import cc1 as cc1_recipe
from tests.programs.cxx import running
from tests.support import loader, programs, sources

TARGETS = libos_programs.TARGETS
PASS = """
sort <text >sorted
od sorted | sort -n -k 1 >dump
grep the sorted | tee found | wc >counts
echo (cat counts dump | cksum)
rm sorted dump found counts
"""
# Title: (passes, the script). It is the pass that libos_programs gives to dash.
SCRIPTS = {
    "fish, a pass of short pipelines": (100, f"for n in (seq 100); {PASS}; end"),
    "fish, started for one such pass": (1, PASS),
}


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fish(folder: Path, rounds: int) -> None:
    bins = {side: running.install_fish(folder / side, TARGETS[side], "fish") for side in SIDES}
    (work := folder / "work").mkdir()
    (work / "text").write_bytes((sources.source("dash") / "COPYING").read_bytes())
    grants = ["--dir", f"{bins['sandbox']}:ro", "--dir", work, "--env", f"PATH={bins['sandbox']}"]
    starts = {"linux": [str(bins["linux"] / "fish")]}
    starts["sandbox"] = loader.command(bins["sandbox"] / "fish", options=grants)

    def measure(title: str, passes: int, script: str) -> None:
        outputs = set()

        def microseconds(side: str) -> float:
            words, start = [*starts[side], "--no-config", "-c", script], _children_seconds()
            outputs.add(subprocess.check_output(words, cwd=work, env={"PATH": str(bins[side])}))
            return (_children_seconds() - start) * 1e6 / passes

        compare(title, "µs", rounds, microseconds)
        assert len(outputs) == 1 and outputs.pop().count(b"\n") == passes

    for title, (passes, script) in SCRIPTS.items():
        measure(title, passes, script)


def cc1(folder: Path, rounds: int) -> None:
    """Both sides run at once on one core."""
    starts = {s: running.starter(cc1_recipe.program(t), t, folder) for s, t in TARGETS.items()}
    (amalgamation, speedtest), flags = programs.recipe("speedtest1")
    for path, level, count in (
        (overhead.ROOT / "samples/hello.c", "-O2", rounds),
        (speedtest, "-O2", rounds),
        (amalgamation, "-O0", max(rounds // 3, 1)),
    ):
        arguments = [
            "-quiet",
            "-nostdinc",
            "-w",
            level,
            folder / running.preprocessed(path, folder, *flags),
        ]
        commands = {side: starts[side](*arguments, "-o", folder / f"{side}.s") for side in SIDES}
        times = overhead.together(commands, folder, path, count)
        assert len({(folder / f"{side}.s").read_bytes() for side in SIDES}) == 1
        ratios = sorted(b / a for a, b in zip(times["linux"], times["sandbox"], strict=True))
        lines = path.read_bytes().count(b"\n")
        cells = [f"{statistics.median(times[side]) * 1000:,.0f} ms" for side in SIDES]
        cells.append(f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")
        print(f"| cc1 {level}, {lines:,} lines | {' | '.join(cells)} |", flush=True)


def main() -> None:
    benchmarks = {each.__name__: each for each in (fish, cc1)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=benchmarks)
    options = parser.parse_args()
    print("| | Linux | Sandbox | Ratio (range) |\n|---|---|---|---|")
    for name in [options.only] if options.only else benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            benchmarks[name](Path(folder), options.rounds)


if __name__ == "__main__":
    main()
