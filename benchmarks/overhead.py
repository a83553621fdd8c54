"""Measures what the sandbox costs at run time, in code size and in build time.

    python -m benchmarks.overhead [--json FILE] [--rounds N] [--only PART,...] [PROGRAM...]

The parts are `time` (gs beside native and Wasmtime), `counts` (instructions and mpx checks
executed, by valgrind), `languages` (C++ and Rust beside native) and `build` (occlum-cc beside gcc,
and its first use). Times are CPU seconds, and each figure is a ratio within one run. `gs` is
policy 2, and `gs_policy_1` is the older policy.
"""

import argparse
import functools
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import overhead_peers as peers
from benchmarks.overhead_languages import LANGUAGES
from occlum_verify.toolchain import _objects, _tools
from tests.support import loader
from tests.support.programs import program
from tests.support.sources import run, source

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = ("lua", "speedtest1", "zlib", "bzip2", "zstd", "tcc")
_COUNTED_BIAS = 0x40000000  # as in overhead_counted.c

Figures = dict[str, Any]


def workload(name: str, folder: Path, scale: int) -> tuple[list[str], Path]:
    """The arguments and the standard input. At scale 4 a run takes a few tenths of a second."""
    amalgamation = source("sqlite") / "build/sqlite3.c"
    text = folder / "input"
    text.write_bytes(amalgamation.read_bytes()[: scale << 19])
    if name == "lua":
        return [str(ROOT / "tests/programs/workload.lua"), str(scale)], text
    if name == "speedtest1":
        # The cache is large enough that VACUUM needs no temporary file.
        return ["--size", str(scale * 3), "--cachesize", "20000", ":memory:"], text
    if name == "tcc":
        headers = [f"-I{each}" for each in _tools.include_flags()[2:9:2]]
        flags = ["-c", "-w", "-nostdinc", *headers, f"-I{source('tcc')}/include"]
        return [*flags, *[str(amalgamation)] * ((scale + 1) // 2)], text
    return [{"zlib": "3", "bzip2": "1", "zstd": "8"}[name]], text


def _start(command: list[str], folder: Path, text: Path) -> subprocess.Popen[bytes]:
    with open(text, "rb") as stdin, open(folder / "output", "wb") as stdout:
        return subprocess.Popen(command, cwd=folder, stdin=stdin, stdout=stdout)


def _finish(process: subprocess.Popen[bytes]) -> float:
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, process.args
    return usage.ru_utime + usage.ru_stime


def cpu_seconds(command: list[str], folder: Path, text: Path = Path(os.devnull)) -> float:
    return _finish(_start(command, folder, text))


def together(
    commands: dict[str, list[str]], folder: Path, text: Path, rounds: int
) -> dict[str, list[float]]:
    """Runs all at once on one core, so that whatever slows the machine slows each alike."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    places = {name: Path(tempfile.mkdtemp(dir=folder)) for name in commands}
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    for _ in range(rounds):
        names = random.sample(list(commands), len(commands))
        started = {name: _start(commands[name], places[name], text) for name in names}
        for name, process in started.items():
            times[name].append(_finish(process))
    os.sched_setaffinity(0, cores)
    return times


def interleaved(runs: dict[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name in random.sample(list(runs), len(runs)):
            times[name].append(runs[name]())
    return times


def ratio(times: list[float], baseline: list[float]) -> Figures:
    """The median and quartiles of the rounds' ratios, and the ratio of the fastest rounds."""
    ratios = [own / base for own, base in zip(times, baseline, strict=True)]
    low, median, high = (round(each, 3) for each in statistics.quantiles(ratios, n=4))
    return {"ratio": median, "low": low, "high": high, "best": round(min(times) / min(baseline), 3)}


def measure_time(name: str, folder: Path, rounds: int) -> Figures:
    arguments, text = workload(name, folder, 4)
    files = {
        "native": peers.native(name, folder / "native"),
        "native_own_libc": peers.native(name, folder / "own", own_libc=True),
        "gs": program(name, "gs2"),
        "gs_flto": program(name, "gs2", "-flto"),
        "gs_policy_1": program(name, "gs1"),
    }
    granted = [
        str(folder),
        f"{ROOT}:{ROOT}:ro",
        f"{_tools.libc_sources()}:{_tools.libc_sources()}:ro",
    ]
    options = [word for each in granted for word in ("--dir", each)]
    ours = [each for each in files if each.startswith("gs")]
    commands = {each: [str(path), *arguments] for each, path in files.items()}
    for each in ours:
        commands[each] = loader.command(loader.approve(files[each]), *arguments, options=options)
    times = together(commands, folder, text, rounds)
    ratios = {each: ratio(times[each], times["native"]) for each in times if each != "native"}
    if name in peers.WASM_PROGRAMS:  # it runs in this process, and so takes turns
        module = peers.wasm(name)
        runs: dict[str, Callable[[], float]] = {
            "native": lambda: cpu_seconds(commands["native"], folder, text),
            "wasmtime": lambda: peers.run_wasm(module, arguments, text, folder / "out"),
        }
        turns = interleaved(runs, rounds)
        ratios["wasmtime"] = ratio(turns["wasmtime"], turns["native"])
    sizes = {each: _objects.Elf(path.read_bytes()).code_size for each, path in files.items()}
    return {
        "native_seconds": round(statistics.median(times["native"]), 3),
        "time": ratios
        | {f"{each}_over_own_libc": ratio(times[each], times["native_own_libc"]) for each in ours},
        "code_size": {each: round(sizes[each] / sizes["native"], 3) for each in ours}
        | {
            f"{each}_over_own_libc": round(sizes[each] / sizes["native_own_libc"], 3)
            for each in ours
        },
    }


def measure_language(name: str, folder: Path, rounds: int) -> Figures:
    native, sandboxed, arguments = LANGUAGES[name](folder)
    signed = loader.approve(sandboxed)
    commands = {
        "native": [str(native), *arguments],
        "gs": loader.command(signed, *arguments, options=["--dir", folder]),
    }
    times = together(commands, folder, Path(os.devnull), rounds)
    sizes = [_objects.Elf(path.read_bytes()).code_size for path in (sandboxed, native)]
    return {
        "native_seconds": round(statistics.median(times["native"]), 3),
        "time": ratio(times["gs"], times["native"]),
        "code_size": round(sizes[0] / sizes[1], 3),
    }


def executed(command: list[str], folder: Path, text: Path) -> Counter[int]:
    """How often each address ran."""
    flags = [
        "--dump-instr=yes",
        "--dump-line=no",
        "--compress-pos=no",
        "--callgrind-out-file=counts",
    ]
    valgrind = ["valgrind", "-q", "--log-file=log", "--tool=callgrind", *flags]
    cpu_seconds([*valgrind, *command], folder, text)
    own_costs = re.sub(r"(?m)^calls=.*\n.*", "", (folder / "counts").read_text())
    counts: Counter[int] = Counter()
    for address, count in re.findall(r"(?m)^0x([0-9a-f]+) (\d+)$", own_costs):
        counts[int(address, 16)] += int(count)
    return counts


def measure_counts(name: str, folder: Path) -> Figures:
    arguments, text = workload(name, folder, 1)
    runner = str(folder / "counted")
    run(["gcc", "-O1", "-static-pie", Path(__file__).with_name("overhead_counted.c"), "-o", runner])
    baseline = peers.native(name, folder / "own", own_libc=True)
    total = executed([str(baseline), *arguments], folder, text).total()
    figures: Figures = {"instructions": {}, "checks": {}}
    for variant, path in {
        "gs": program(name, "gs2"),
        "gs_policy_1": program(name, "gs1"),
        "mpx": program(name, "mpx"),
        "mpx_every_check": program(name, "mpx", "--no-check-elimination"),
    }.items():
        counts = executed([runner, str(path), *arguments], folder, text)
        figures["instructions"][variant] = round(counts.total() / total, 3)
        if variant.startswith("mpx"):
            listing = subprocess.check_output(["objdump", "-d", str(path)], text=True)
            checks: Counter[bool] = Counter()
            for address, register in re.findall(r"(?m)^ *(\w+):.*\tbndcl +(%\w+),%bnd0", listing):
                checks[register == "%rsp"] += counts[_COUNTED_BIAS + int(address, 16)]
            figures["checks"][variant] = {"all": checks.total(), "beside_rsp": checks[False]}
    kept, every = figures["checks"]["mpx"], figures["checks"]["mpx_every_check"]
    figures["checks_removed"] = {each: round(1 - kept[each] / every[each], 3) for each in kept}
    return figures


def measure_build(folder: Path, rounds: int) -> Figures:
    """occlum-cc's CPU time beside gcc's, with the C library already built."""
    compiler = str(Path(sys.executable).with_name("occlum-cc"))
    hello, large = str(ROOT / "samples/hello.c"), str(source("lua") / "lparser.c")
    # An installed package has its bytecode, whatever this environment says.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    cpu_seconds([compiler, hello], folder)
    figures = {}
    for name, arguments in {
        "hello -O2 -c": ["-O2", "-c", hello],
        "hello -O2, linked": ["-O2", hello],
        "lparser.c -O0 -c": ["-O0", "-c", large],
        "lparser.c -O2 -c": ["-O2", "-c", large],
        "lparser.c -O2 -g -c": ["-O2", "-g", "-c", large],
    }.items():
        commands = {"gcc": ["gcc", *arguments], "occlum_cc": [compiler, *arguments]}
        runs: dict[str, Callable[[], float]] = {
            each: functools.partial(cpu_seconds, words, folder) for each, words in commands.items()
        }
        times = interleaved(runs, rounds)
        figures[name] = {each: round(statistics.median(times[each]), 4) for each in times}
    return figures


def measure_first_use(folder: Path) -> Figures:
    """The first link for each target, from an empty cache, on all the cores that are allowed."""
    compiler = str(Path(sys.executable).with_name("occlum-cc"))
    figures: Figures = {"cores": len(os.sched_getaffinity(0))}
    with tempfile.TemporaryDirectory() as empty:
        choices = {"gs": "--policy=2", "gs_policy_1": "--policy=1", "mpx": "--profile=mpx"}
        for profile, choice in choices.items():
            command = ["env", f"OCCLUM_CC_CACHE={empty}", compiler, choice]
            started = time.monotonic()
            cpu = cpu_seconds([*command, str(ROOT / "samples/hello.c")], folder)
            figures[profile] = {"wall": round(time.monotonic() - started, 1), "cpu": round(cpu, 1)}
    return figures


def geomeans(programs: dict[str, Figures]) -> Figures:
    """Over the programs that have each figure, which for Wasmtime is not all."""
    values: dict[str, dict[str, list[float]]] = {}
    for figures in programs.values():
        for part in ("time", "code_size", "instructions"):
            for variant, value in figures.get(part, {}).items():
                number = value["ratio"] if part == "time" else value
                values.setdefault(part, {}).setdefault(variant, []).append(number)
    return {
        part: {name: round(statistics.geometric_mean(each), 3) for name, each in variants.items()}
        for part, variants in values.items()
    }


def cpu_name() -> str:
    found = re.search(r"(?m)^model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else "unknown"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", default=[*PROGRAMS, *LANGUAGES])
    parser.add_argument("--only", default="time,counts,languages,build")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    parts = options.only.split(",")
    others = [name for name in options.programs if name in LANGUAGES]
    in_c = [name for name in options.programs if name not in LANGUAGES]
    results: Figures = {"cpu": cpu_name(), "rounds": options.rounds, "programs": {}}
    print("cpu", results["cpu"], flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in in_c if {"time", "counts"} & set(parts) else ():
            figures = measure_time(name, folder, options.rounds) if "time" in parts else {}
            figures |= measure_counts(name, folder) if "counts" in parts else {}
            results["programs"][name] = figures
            print(name, json.dumps(figures), flush=True)
        results["geomean"] = geomeans(results["programs"])
        print("geomean", json.dumps(results["geomean"]))
        for name in others if "languages" in parts else ():
            figures = measure_language(name, folder, options.rounds)
            results.setdefault("languages", {})[name] = figures
            print(name, json.dumps(figures), flush=True)
        if "build" in parts:
            results["build"] = measure_build(folder, options.rounds)
            print("build", json.dumps(results["build"]), flush=True)
            results["first_use"] = measure_first_use(folder)
            print("first_use", json.dumps(results["first_use"]))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
