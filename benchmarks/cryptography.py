"""OpenSSL's hand-written assembly under occlum-load, beside the same assembly run natively:

    python -m benchmarks.cryptography [--rounds N] [--profiles gs2 gs1]

The native twin is assembled from the text that the sandboxed objects keep, and linked with the same
musl. It runs twice: with AVX-512 hidden, which is the sandbox's code path, and with its own choice.
The sides take turns on one CPU, as a new process in each round. A side's figure is the CPU time of
its quickest slice of work, which lasts under a millisecond: a shared machine only adds to that.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from tests.toolchain.assembly import libraries
from tests.toolchain.assembly.libraries import AVX_512, NATIVE, SHA

PROBE = Path(__file__).with_name("cryptography_probe.c")
TURNS = 40
RECORD = 16384

# The title, the probe's workload, the operations in a turn, the features hidden, and a key's kind.
WORKLOADS = [
    ("AES-128-GCM", "aes-128-gcm", 30, 0, ""),
    ("AES-256-GCM", "aes-256-gcm", 30, 0, ""),
    ("SHA-256", "sha256", 10, 0, ""),
    ("SHA-256, without the SHA extension", "sha256", 3, SHA, ""),
    ("SHA-512", "sha512", 4, 0, ""),
    ("ChaCha20-Poly1305", "chacha20-poly1305", 10, 0, ""),
    ("RSA-2048, signing", "sign", 1, 0, "RSA -pkeyopt rsa_keygen_bits:2048"),
    ("ECDSA P-256, signing", "sign", 4, 0, "EC -pkeyopt ec_paramgen_curve:P-256"),
]


def measure(
    command: list[str], words: list[object], hidden: int, key: bytes
) -> tuple[float, bytes]:
    done = subprocess.run(
        [*command, *map(str, words), str(TURNS)],
        input=key,
        env=libraries.without(0, hidden),
        stdout=subprocess.PIPE,
        check=True,
    )
    taken, result = done.stdout.split()
    return float(taken), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0].rstrip(":"))
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--profiles", nargs="+", choices=["gs2", "gs1"], default=["gs2", "gs1"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            each: libraries.program(PROBE, each, Path(folder))
            for each in (NATIVE, *options.profiles)
        }
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        columns = [*options.profiles, f"{options.profiles[0]} against native's own choice"]
        print(f"| Workload | Native | {' | '.join(columns)} |\n|{'---|' * (2 + len(columns))}")
        for title, name, operations, hidden, kind in WORKLOADS:
            make_key = ["openssl", "genpkey", "-algorithm", *kind.split()]
            key = subprocess.run(make_key, capture_output=True, check=True).stdout if kind else b""
            sides = {each: (command, hidden) for each, command in commands.items()}
            sides |= {NATIVE: (commands[NATIVE], hidden | AVX_512), "own": sides[NATIVE]}
            times: dict[str, list[float]] = {side: [] for side in sides}
            results = set()
            for _ in range(options.rounds):
                for side, (command, mask) in sides.items():
                    taken, result = measure(command, [name, operations], mask, key)
                    times[side].append(taken)
                    results.add(result)
            assert len(results) == 1 or kind.startswith("EC"), f"{title}: the outputs differ"
            pairs = [*((each, NATIVE) for each in options.profiles), (options.profiles[0], "own")]
            ratios = [min(times[side]) / min(times[other]) for side, other in pairs]
            native = min(times[NATIVE])
            speed = f"{1e9 / native:,.0f} /s" if kind else f"{RECORD / native:.2f} GB/s"
            print(f"| {title} | {speed} | {' | '.join(f'{x:.3f}' for x in ratios)} |", flush=True)


if __name__ == "__main__":
    main()
