"""Times the verifier beside `objdump -d`, a plain Zydis decode and a bare Python, in one run.

    python -m benchmarks.verification [--json FILE] [--rounds N]

Rivals alternate within each round, and a figure is the median of the rounds' ratios.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from occlum_verify.disasm import _zydis
from occlum_verify.disasm.layout import read_layout
from occlum_verify.verifier import verify
from tests.support import programs
from tests.support.toolchain import compile_files

ROOT = Path(__file__).resolve().parents[1]
COMMAND = str(Path(sys.executable).with_name("occlum-verify"))
MB = 1e6


def linked_copies(megabytes: int, profile: str, folder: Path) -> Path:
    """SQLite, Lua and zstd, with their symbols made local, linked over and over."""
    objects = []
    for name in ("sqlite", "lua", "zstd"):
        merged = folder / f"{name}-{profile}.o"
        # Not zstd's driver, whose buffers would fill the 2 GiB that an image may span.
        parts = programs.objects(name, profile)[: -1 if name == "zstd" else None]
        subprocess.run(["ld", "-r", *parts, "-o", merged], check=True)
        hide = ["--wildcard", "--localize-symbol=*", "--remove-section=.occlum.*"]
        subprocess.run(["objcopy", *hide, merged], check=True)
        objects.append(merged)
    each = sum(len(code_of(programs.program(n, profile))) for n in ("sqlite", "lua", "zstd"))
    copies = -(-int(megabytes * MB * 1.12) // each)  # libc is in `each` thrice, but links once
    names = []
    for number in range(copies):
        for merged in objects:
            names.append(merged.with_suffix(f".{megabytes}.{number}.o"))
            names[-1].hardlink_to(merged)
    output = folder / f"copies-{megabytes}-{profile}"
    flags = ("-O2", "-w", "-Wl,--no-gc-sections")
    return compile_files([ROOT / "samples/hello.c", *names], output, profile, flags)


def code_of(path: Path) -> bytes:
    data = path.read_bytes()
    code = read_layout(data).code
    return data[code.offset : code.offset + code.filesz]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(*words: str | Path) -> Callable[[], object]:
    return lambda: subprocess.run(words, stdout=subprocess.DEVNULL, check=True)


def race(ours: Callable[[], object], rival: Callable[[], object], rounds: int) -> dict[str, float]:
    """How many times faster ours is, with the spread over the rounds."""
    times = [(seconds(ours), seconds(rival)) for _ in range(rounds)]
    ratios = [theirs / mine for mine, theirs in times]
    return {
        "ratio": statistics.median(ratios),
        "low": min(ratios),
        "high": max(ratios),
        "seconds": statistics.median(mine for mine, _ in times),
    }


def peak_megabytes(path: Path) -> float:
    """Through a small parent, since a child inherits the peak of the process that forked it."""
    probe = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=-3, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", probe, COMMAND, path])) * 1024 / MB


def measure(name: str, profile: str, path: Path, rounds: int) -> dict[str, Any]:
    data, code = path.read_bytes(), code_of(path)
    report = verify(data)
    if not report.approved:
        raise SystemExit(f"{name} is rejected: {report.findings[0]}")
    size = len(code) / MB
    rounds = max(2, rounds // (1 + int(size // 5)))
    row = {
        "program": name,
        "profile": profile,
        "code_mb": size,
        "peak_mb": peak_megabytes(path),
        "warm_vs_zydis": race(
            lambda: verify(data), lambda: _zydis.count_instructions(code), rounds
        ),
    }
    if size < 50:
        row["cold_vs_objdump"] = race(
            command(COMMAND, path), command("objdump", "-d", path), rounds
        )
    if name == "hello":
        python = command(sys.executable, "-S", "-c", "pass")  # -S: no .pth file slows it
        row["cold_vs_python"] = race(command(COMMAND, path), python, rounds)
    return row


def show(row: dict[str, Any]) -> None:
    text = f"{row['program']:8} {row['profile']:3} {row['code_mb']:7.2f} MB"
    text += f"  warm {row['code_mb'] / row['warm_vs_zydis']['seconds']:5.1f} MB/s"
    text += f"  peak {row['peak_mb']:4.0f} MB"
    for key, result in row.items():
        if isinstance(result, dict):
            text += f"  {key} {result['ratio']:.2f}x ({result['low']:.2f}-{result['high']:.2f},"
            text += f" {result['seconds']:.3f} s)"
    print(text, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        hello = compile_files([ROOT / "samples/hello.c"], folder / "hello", "gs2")
        inputs = [("hello", "gs2", hello)]
        inputs += [(name, "gs2", programs.program(name, "gs2")) for name in ("lua", "sqlite")]
        inputs += [("copies", "gs2", linked_copies(size, "gs2", folder)) for size in (10, 100)]
        for profile in ("gs1", "mpx"):
            inputs.append(("sqlite", profile, programs.program("sqlite", profile)))
            inputs.append(("copies", profile, linked_copies(10, profile, folder)))
        for name, profile, path in inputs:
            rows.append(measure(name, profile, path, options.rounds))
            show(rows[-1])
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
