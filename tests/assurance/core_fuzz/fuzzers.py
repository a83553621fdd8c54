"""Builds and runs the libFuzzer targets, under ASan and UBSan."""

import re
import subprocess
from pathlib import Path

from tests.core import binding, test_pieces
from tests.signing import support
from tests.signing.test_vectors import STORES, expand
from tests.support.fuzzing import with_own_memory

SANITIZERS = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]


def seeds(target):
    if target == "trust":
        return [expand(case[0]) for cases in STORES.values() for case in cases.values()]
    blocks = [(v["elf"], bytes.fromhex(v["block"])) for v in support.signature_vectors()]
    files = [bytes.fromhex(elf) + block for elf, block in blocks]
    files.append(support.forge(support.compact(test_pieces.program()), policy=2))
    return [file[:-144] + bytes(64) + file[-80:] for file in files]


def fuzz(target, folder, *options, sources=binding.SOURCES):
    """The finished process, the number of runs, and the inputs that reached something new."""
    harness = Path(__file__).with_name(f"{target}_fuzzer.c")
    fuzzer = binding.build(
        f"fuzz-{target}", ["clang", "-g", "-O1", *SANITIZERS], [*sources, harness]
    )
    corpus = folder / target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(target)):
        (corpus / f"seed-{number}").write_bytes(seed)
    command = [fuzzer, corpus, "-max_len=2048", "-print_final_stats=1", *options]
    command = with_own_memory(command)
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    runs = re.search(r"number_of_executed_units: (\d+)", done.stderr)
    return done, int(runs[1]) if runs else 0, [path.read_bytes() for path in corpus.iterdir()]
