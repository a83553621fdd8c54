"""An access to the vault, beside one that opens and closes a protection key:

    python -m benchmarks.vault [--rounds N]

The plain access and the vault's run in the sandbox, and the key's on Linux, in alternating rounds.
Each figure is the median over the rounds. It fails unless the vault is quicker in each row.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import loader, toolchain

PROBE = Path(__file__).with_name("vault_probe.c")
ROWS = ("Store", "Load", "Load that waits for the last")
FLAGS = ["-O2", "-Wall", "-Wextra", "-Werror"]


def build(folder: Path) -> list[list[str]]:
    commands = []
    for kind in ("PLAIN", "VAULT"):
        path = toolchain.compile_files([PROBE], folder / kind, "gs2", [*FLAGS, f"-D{kind}"])
        commands.append(loader.command(loader.approve(path, path), 20_000_000))
    subprocess.run(["gcc", *FLAGS, "-DPROTECTION_KEY", PROBE, "-o", folder / "key"], check=True)
    return [*commands, [str(folder / "key"), "2000000"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    if "ospke" not in Path("/proc/cpuinfo").read_text().split():
        sys.exit("this CPU or kernel has no protection keys")
    with tempfile.TemporaryDirectory() as folder:
        commands = build(Path(folder))
        times = [
            [list(map(float, subprocess.check_output(each).split())) for each in commands]
            for _ in range(rounds)
        ]
    print("| 8 bytes | Plain | Vault | Protection key | Key / vault |\n|---|---:|---:|---:|---:|")
    ratios = []
    for row, title in enumerate(ROWS):
        medians = [statistics.median(each[kind][row] for each in times) for kind in range(3)]
        ratios.append(statistics.median(key[row] / vault[row] for _, vault, key in times))
        print(f"| {title} |", *(f"{each:.2f} ns |" for each in medians), f"{ratios[-1]:.0f} |")
    if min(ratios) <= 1:
        sys.exit("an access to the vault costs no less than a protection key")


if __name__ == "__main__":
    main()
