"""Runs a program many times, and estimates how hard its addresses are to guess."""

import math
import subprocess
from collections import Counter
from pathlib import Path

from tests.support import loader, toolchain

Samples = dict[tuple[str, str], list[int]]  # by the build, and by what is measured
BITS = 32  # a pointer is an offset into a window of 4 GiB

_PROBE = Path(__file__).with_name("addresses.c")
_FLAGS = ["-O2", "-Wall", "-Wextra", "-Werror"]
# Each is a name that the probe prints, and perhaps another to subtract.
_BLOCKS = {
    "1st block": ("1", ""),
    "500th block": ("500", ""),
    "1,000th block": ("1000", ""),
    "1st block, from the image": ("1", "image"),
    "500th block, from the image": ("500", "image"),
    "1,000th block, from the image": ("1000", "image"),
    "2nd block, from the 1st": ("2", "1"),
    "500th block, from the 499th": ("500", "499"),
    "1,000th block, from the 999th": ("1000", "999"),
    "large block, from the last": ("next-large", "large"),
}
_FUNCTIONS = {
    "function": ("function", ""),
    "function, from the image": ("function", "image"),
    "function, from another": ("function", "other"),
}
_BUILDS = {
    "Plain": ([], _FUNCTIONS),
    "Shuffled": (
        ["--shuffle", "-DSHUFFLED"],
        {**_FUNCTIONS, "its pointer, from the image": ("pointer", "image")},
    ),
    "Module": (
        ["-DMODULE"],
        {"function": ("module", ""), "function, from the image": ("module", "image")},
    ),
    "Plain heap": ([], _BLOCKS),
    "Random heap": (["--random-heap"], _BLOCKS),
}


def measure(folder: Path, runs: int) -> Samples:
    text = "int function(void) { return 1; }"
    module = toolchain.compile_c(text, folder, "gs2", ["-shared", "-fPIC"], name="module")
    loader.approve(module, module)
    samples: Samples = {}
    for build, (flags, rows) in _BUILDS.items():
        path = toolchain.compile_files([_PROBE], folder / "probe", "gs2", [*_FLAGS, *flags])
        command = loader.command(loader.approve(path, path), module, options=["--dir", folder])
        for _ in range(runs):
            lines = subprocess.check_output(command, text=True).splitlines()
            found = {"": 0} | {name: int(value) for name, value in map(str.split, lines)}
            for row, (name, origin) in rows.items():
                samples.setdefault((build, row), []).append((found[name] - found[origin]) % 2**BITS)
    return samples


def shares(values: list[int]) -> list[float]:
    """How often each bit is set, from the lowest."""
    return [sum(value >> bit & 1 for value in values) / len(values) for bit in range(BITS)]


def sum_over_bits(values: list[int]) -> float:
    """An upper bound on the entropy, since it takes the bits to be independent."""
    return sum(p * math.log2(1 / p) for one in shares(values) for p in (one, 1 - one) if p)


def from_pairs(values: list[int]) -> str:
    """The collision entropy, which is at most Shannon's, by how many pairs of runs agree.

    With few pairs it gives the lower bound at 95% confidence, for a count that is Poisson's.
    """
    pairs = math.comb(len(values), 2)
    equal = sum(math.comb(count, 2) for count in Counter(values).values())
    if equal >= 10:
        return f"{math.log2(pairs / equal):.1f}"
    most = (3.0, 4.75, 6.3, 7.76, 9.16, 10.52, 11.85, 13.15, 14.44, 15.71)[equal]
    return f"over {max(0, math.floor(math.log2(pairs / most)))}"


def table(samples: Samples) -> list[str]:
    lines = [
        "| Build | Address | Distinct | Commonest | Bits, from pairs | Sum over bits |",
        "|---|---|---:|---:|---:|---:|",
    ]
    for (build, row), values in samples.items():
        counts = f"{len(set(values)):,} | {max(Counter(values).values()):,}"
        bits = f"{from_pairs(values)} | {sum_over_bits(values):.1f}"
        lines.append(f"| {build} | {row} | {counts} | {bits} |")
    return lines
