"""The library OS beside Linux, in the gs profile:

    python -m benchmarks.libos [--rounds N] [--policy N]

Both sides run the same source, statically linked against musl, in alternating rounds. Each figure
is the median over the rounds, and each ratio the median of the rounds' ratios. Needs musl-gcc and
wrk.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from tests.loader.real import recipes
from tests.support import loader, toolchain

# 10 MB of code that is mapped but, as with most of a large program's, never runs.
PADDING = '.section .text.padding,"axR"\n.fill 10000000,1,0xcc\n.section .note.GNU-stack\n'
SIDES = ("linux", "sandbox")


def build(folder: Path, profile: str = "gs1") -> None:
    """By default for policy 1, which every release can run."""
    (folder / "empty.c").write_text("int main(void) { return 0; }\n")
    padding = folder / "padding.o"
    subprocess.run(["as", "-o", padding], input=PADDING, text=True, check=True)
    programs = {
        "probe": [Path(__file__).with_name("libos_probe.c")],
        "small": [folder / "empty.c"],
        "large": [folder / "empty.c", padding],
    }
    for name, files in programs.items():
        native, sandboxed = (folder / f"{name}.{side}" for side in SIDES)
        subprocess.run(["musl-gcc", "-O2", "-static", *files, "-o", native], check=True)
        loader.approve(toolchain.compile_files(files, sandboxed, profile), sandboxed)
    assert all((folder / f"large.{side}").stat().st_size > 10**7 for side in SIDES)


def compare(title: str, unit: str, rounds: int, measure: Callable[[str], float]) -> None:
    pairs = [[measure(side) for side in SIDES] for _ in range(rounds)]
    linux, sandbox = (statistics.median(column) for column in zip(*pairs, strict=True))
    ratios = sorted(ours / theirs for theirs, ours in pairs)
    spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    print(f"| {title} | {linux:,.0f} {unit} | {sandbox:,.0f} {unit} | {spread} |")


def probes(folder: Path, rounds: int, forks: bool) -> None:
    def nanoseconds(side: str, *arguments: object) -> float:
        words = [str(word) for word in (folder / f"probe.{side}", *arguments)]
        if side == "sandbox":
            words = loader.command(*words, options=["--dir", f"{folder}:ro"])
        return float(subprocess.check_output(words))

    def spawn(name: str) -> Callable[[str], float]:
        return lambda side: nanoseconds(side, "spawn", 1000, folder / f"{name}.{side}") / 1000

    def fork(side: str, *program: str) -> float:
        paths = [folder / f"{name}.{side}" for name in program]
        return nanoseconds(side, "fork", 1000, *paths) / 1000

    def memory(count: int, mapped: int, written: int) -> Callable[[str], float]:
        return lambda side: nanoseconds(side, "memory", count, mapped, written) / 1000

    def pipe(size: int) -> Callable[[str], float]:
        count = min(500_000, (1 << 30) // size)
        return lambda side: 1000 * size / nanoseconds(side, "pipe", count, size)

    compare("Null call", "ns", rounds, lambda s: nanoseconds(s, "call", 2_000_000))
    compare("Spawn and wait, small", "µs", rounds, spawn("small"))
    compare("Spawn and wait, 10 MB", "µs", rounds, spawn("large"))
    if forks:
        compare("Fork and wait", "µs", rounds, fork)
        compare("Fork, exec and wait", "µs", rounds, lambda side: fork(side, "small"))
        compare("Fork and wait, 768 MiB mapped", "µs", rounds, memory(1000, 768, 0))
        compare("Fork and wait, 4 MiB written", "µs", rounds, memory(100, 4, 4))
        compare("Fork and wait, 256 MiB written", "µs", rounds, memory(3, 256, 256))
    for size in (64, 4096, 65536):
        compare(f"Pipe, {size:,}-byte writes", "MB/s", rounds, pipe(size))


def requests_a_second(
    folder: Path, occlum_load: list[object] | None, profile: str = "gs1"
) -> float:
    """Of lighttpd under that loader, or on Linux with none."""
    (folder / "page").write_bytes(bytes(10_000))
    # Left to the scheduler, server and client share a CPU in some rounds and not in others.
    server, client = (["taskset", "-c", str(pick(os.sched_getaffinity(0)))] for pick in (min, max))

    def command(port: int, arguments: list[object]) -> list[object]:
        if not occlum_load:
            return [*server, recipes.lighttpd("musl-gcc"), *arguments]
        grants = ["--dir", f"{folder}:ro", "--listen", f"127.0.0.1:{port}"]
        signed = loader.approve(recipes.lighttpd(profile))
        return [*server, *occlum_load, "--trust", loader.trust(), *grants, signed, *arguments]

    with recipes.serving(folder, command) as (url, _):
        load = [*client, "wrk", "-t1", "-c32", "-d2", f"{url}/page"]
        report = subprocess.check_output(load, text=True)
    assert "Non-2xx" not in report, report
    return float(re.findall(r"Requests/sec: *(\S+)", report)[0])


def web_server(folder: Path, rounds: int, profile: str) -> None:
    def requests(side: str) -> float:
        return requests_a_second(folder, [loader.loader()] if side == "sandbox" else None, profile)

    compare("lighttpd, 10 kB page", "requests/s", rounds, requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=["probes", "lighttpd"])
    parser.add_argument("--policy", type=int, choices=[1, 2], default=2)
    options = parser.parse_args()
    profile = f"gs{options.policy}"
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build(folder, profile)
        print(f"Policy {options.policy}, on {len(cpu)} CPUs: {cpu[0]}\n")
        print("| | Linux | Sandbox | Ratio (range) |\n|---|---|---|---|")
        if options.only != "lighttpd":
            probes(folder, options.rounds, forks=options.policy == 2)
        if options.only != "probes":
            web_server(folder, options.rounds, profile)


if __name__ == "__main__":
    main()
