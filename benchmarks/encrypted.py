"""An encrypted image beside gocryptfs and the host's file system:

    python -m benchmarks.encrypted [--rounds N] [--only files|speedtest1] [--folder DIR]
    python -m benchmarks.encrypted --scale   # memory and time to open; writes up to 10 GB

The same program runs under occlum-load on all three: an image, a granted gocryptfs mount and a
granted directory, each on the same disk. A time is that of a whole loader, and of a sync of the
disk after it. Each step has a new loader and a new gocryptfs, so that the host's cache holds what
is on the disk, and no cache holds decrypted text. Needs gocryptfs, and the right to mount FUSE.
"""

import argparse
import contextlib
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tests.support import loader, programs, toolchain

SIDES = ("host", "gocryptfs", "image")
LARGE_MIB, BLOCKS, FILES = 256, 20_000, 10_000

# The title, the probe's arguments, the amount of work, and its unit. Each needs those before it.
STEPS = [
    (f"Write {LARGE_MIB} MiB in order", ("write", LARGE_MIB), LARGE_MIB, "MiB/s"),
    ("Read it in order", ("read", LARGE_MIB), LARGE_MIB, "MiB/s"),
    ("Read 4 KiB at random", ("random-read", BLOCKS), BLOCKS, "/s"),
    ("Write 4 KiB at random", ("random-write", BLOCKS), BLOCKS, "/s"),
    (f"Create {FILES:,} small files", ("create", FILES), FILES, "/s"),
    ("Read them", ("open", FILES), FILES, "/s"),
    ("Remove them", ("remove", FILES), FILES, "/s"),
]


def run(*words: object) -> None:
    subprocess.run([str(word) for word in words], check=True, stdout=subprocess.DEVNULL)


class Place:
    """An empty file system of one side's."""

    def __init__(self, side: str, folder: Path) -> None:
        self.side, self.folder, self.key = side, folder, folder / "key"
        for name in ("stored", "mounted"):
            (folder / name).mkdir()
        tool = loader.loader().with_name("occlum-fs")
        run(tool, "keygen", self.key)
        self.gocryptfs = ["gocryptfs", "-q", "-nosyslog", "-passfile", self.key]
        if side == "image":
            run(tool, "create", folder / "stored/image", "--key", self.key)
        elif side == "gocryptfs":
            run(*self.gocryptfs, "-init", "-scryptn", 10, folder / "stored")

    @contextlib.contextmanager
    def options(self) -> Iterator[list[object]]:
        stored, mounted = self.folder / "stored", self.folder / "mounted"
        if self.side == "image":
            yield ["--image", f"{stored}/image:/data", "--image-key", self.key]
        elif self.side == "host":
            yield ["--dir", f"{stored}:/data"]
        else:
            run(*self.gocryptfs, stored, mounted)
            try:
                yield ["--dir", f"{mounted}:/data"]
            finally:
                run("fusermount3", "-u", "-z", mounted)

    def seconds(self, program: Path, *arguments: object) -> float:
        with self.options() as options:
            words = loader.command(program, *arguments, options=options)
            run("sync", "-f", self.folder)
            start = time.perf_counter()
            run(*words)
            run("sync", "-f", self.folder)
            return time.perf_counter() - start


@contextlib.contextmanager
def place(side: str, parent: Path) -> Iterator[Place]:
    folder = Path(tempfile.mkdtemp(dir=parent))
    try:
        yield Place(side, folder)
    finally:
        shutil.rmtree(folder)


def report(title: str, rounds: list[dict[str, float]], amount: int | None, unit: str) -> None:
    def figure(side: str) -> str:
        seconds = statistics.median(each[side] for each in rounds)
        return (
            f"{amount / seconds:,.0f} {unit}".replace(" /", "/") if amount else f"{seconds:.2f} s"
        )

    def ratio(side: str) -> str:
        ratios = sorted(each["image"] / each[side] for each in rounds)
        return f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"

    cells = [title, *map(figure, SIDES), ratio("gocryptfs"), ratio("host")]
    print(f"| {' | '.join(cells)} |", flush=True)


def files(folder: Path, probe: Path, rounds: int) -> None:
    times: list[list[dict[str, float]]] = [[{} for _ in range(rounds)] for _ in STEPS]
    for turn in range(rounds):
        for side in SIDES:
            with place(side, folder) as here:
                for step, (_, arguments, _, _) in enumerate(STEPS):
                    times[step][turn][side] = here.seconds(probe, *arguments)
    for (title, _, amount, unit), measured in zip(STEPS, times, strict=True):
        report(title, measured, amount, unit)


def speedtest1(folder: Path, rounds: int, size: int) -> None:
    program = loader.approve(programs.program("speedtest1", "gs2"), folder / "speedtest1")

    def seconds(side: str) -> float:
        with place(side, folder) as here:
            return here.seconds(program, "--size", size, "/data/test.db")

    measured = [{side: seconds(side) for side in SIDES} for _ in range(rounds)]
    report(f"`speedtest1 --size {size}`", measured, None, "s")


def peak_memory(here: Place, probe: Path, *arguments: object) -> str:
    """GNU time is small, and a child's peak starts at its parent's."""
    with here.options() as options:
        words = ["time", "-f", "%M", *loader.command(probe, *arguments, options=options)]
        done = subprocess.run(words, check=True, capture_output=True, text=True)
    return f"{int(done.stderr) / 1024:.0f} MiB"


def milliseconds_to_open(here: Place, probe: Path) -> float:
    with here.options() as options:
        words = loader.command(probe, "open", 0, options=options)
        start = time.perf_counter()
        run(*words)
        return 1000 * (time.perf_counter() - start)


def scale(folder: Path, probe: Path) -> None:
    print("| Image | Start and exit | Peak memory, writing it | Reading it |\n|---|---|---|---|")
    for side, title, make, read, count in [
        ("host", "None", "create", "open", 0),
        ("image", "Empty", "create", "open", 0),
        ("image", "1 GB", "write", "read", 10**9 >> 20),
        ("image", "10 GB", "write", "read", 10**10 >> 20),
        ("image", "10,000 files", "create", "open", 10_000),
        ("image", "100,000 files", "create", "open", 100_000),
    ]:
        with place(side, folder) as here:
            memory = [peak_memory(here, probe, deed, count) for deed in (make, read)]
            opening = statistics.median(milliseconds_to_open(here, probe) for _ in range(31))
        print(f"| {title} | {opening:.1f} ms | {' | '.join(memory)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["files", "speedtest1"])
    parser.add_argument("--size", type=int, default=50, help="speedtest1's")
    parser.add_argument("--scale", action="store_true")
    parser.add_argument("--folder", type=Path, default=loader.ROOT / "build", help="on that disk")
    options = parser.parse_args()
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    os.makedirs(options.folder, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.folder.resolve()) as name:
        folder = Path(name)
        source = Path(__file__).with_name("encrypted_probe.c")
        probe = toolchain.compile_files([source], folder / "probe", "gs2")
        loader.approve(probe, probe)
        print(f"On {len(cpu)} CPUs: {cpu[0]}\n")
        if options.scale:
            scale(folder, probe)
            return
        print("| | Host | gocryptfs | Image | Its time over gocryptfs's | Over the host's |")
        print("|---|---|---|---|---|---|")
        if options.only != "speedtest1":
            files(folder, probe, options.rounds)
        if options.only != "files":
            speedtest1(folder, options.rounds, options.size)


if __name__ == "__main__":
    main()
