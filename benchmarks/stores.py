"""Measures what memory stores cost, for docs/secrets.md.

    python -m benchmarks.stores [--only programs,miss,oram,stash] [--rounds N] [PROGRAM...]

`programs` gives CPU time and code size against the same program with no store: with all of the
heap in a paging store that it fits, with one buffer marked, and with each access translated.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.overhead import PROGRAMS, ROOT, Figures, cpu_name, ratio, together, workload
from occlum_verify.toolchain import _cache, _libc, _objects, _tools
from occlum_verify.toolchain._source import with_stores
from tests.support import loader, programs
from tests.support.sources import CACHE, cached
from tests.support.toolchain import kept_source, occlum_cc, rewrite_object
from tests.toolchain.stores import stash

PROBE = Path(__file__).with_name("stores_probe.c")
VARIANTS = {
    "fits": ["--store=paging"],
    "one_buffer": ["--store=marked", "-DBEFORE_MAIN=mark_one_buffer", PROBE],
    "translated": ["--store=paging", "-DBEFORE_MAIN=outgrow_the_cache", PROBE],
}


def objects(name: str, *, stores: bool) -> list[Path]:
    """zstd goes without its assembly, which uses %r15."""
    files, flags = programs.recipe(name)
    found = []
    for path in files:
        plain = ["-DZSTD_DISABLE_ASM"] if path.stem.startswith("huf_decompress") else []
        first = programs.first_object(path, [*flags, *plain], 2)

        def build(folder: Path, first: Path = first) -> None:
            source = kept_source(first)
            source.text = with_stores(source.text) if stores else source.text
            rewrite_object(source, folder / "file.o", "gs2")

        key = _cache.key([first.parent.name, _libc.rewriter_key(), str(stores)], [])
        found.append(cached(f"stored-{path.stem}-{key}", build) / "file.o")
    return found


def linked(output: Path, *arguments: str | Path) -> Path:
    assert occlum_cc("-O2", "--policy=2", *arguments, "-o", output) == 0
    return loader.approve(output)


def measure_program(name: str, folder: Path, rounds: int) -> Figures:
    arguments, text = workload(name, folder, 4)
    files = {"plain": linked(folder / "plain", *objects(name, stores=False))}
    for variant, options in VARIANTS.items():
        files[variant] = linked(folder / variant, *options, *objects(name, stores=True))
    read = (ROOT, CACHE.resolve(), _tools.libc_sources())
    granted = [str(folder), *(f"{each}:{each}:ro" for each in read)]
    grants = [word for each in granted for word in ("--dir", each)]
    commands = {each: loader.command(files[each], *arguments, options=grants) for each in files}
    times = together(commands, folder, text, rounds)
    sizes = [_objects.Elf(files[each].read_bytes()).code_size for each in ("fits", "plain")]
    figures = {each: ratio(times[each], times["plain"])["ratio"] for each in VARIANTS}
    return figures | {"code_size": round(sizes[0] / sizes[1], 2)}


def probe(program: Path, rounds: int, *arguments: str | int) -> list[float]:
    """The median of each number that it prints."""
    rows = []
    for _ in range(rounds):
        done = loader.run(program, *arguments, options=["--memory", "3G"])
        assert done.returncode == 0, done.stderr
        rows.append([float(word) for word in done.stdout.split()])
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", default=PROGRAMS)
    parser.add_argument("--only", default="programs,miss,oram,stash")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    parts, rounds = options.only.split(","), options.rounds
    print("cpu", cpu_name(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder, rows = Path(scratch), []
        for name in options.programs if "programs" in parts else ():
            rows.append(measure_program(name, folder, rounds))
            print(name, json.dumps(rows[-1]), flush=True)
        for column in rows[0] if rows else ():
            print("geomean", column, f"{statistics.geometric_mean(r[column] for r in rows):.3f}")
        program = linked(folder / "probe", "--store=marked", PROBE)
        for work in ("copy", "sealed") if "miss" in parts else ():
            ways = {
                how: probe(program, rounds, "miss", work, how)[0] for how in ("store", "signal")
            }
            print("miss, ns:", work, json.dumps(ways), flush=True)
        for size in (1, 4, 16, 64, 256) if "oram" in parts else ():
            alone, plain = probe(program, rounds, "oram", size)
            above = probe(program, rounds, "oram", size, "paging")[0]
            row = {"MiB": size, "oram": alone, "above_paging": above, "ordinary": plain}
            print("read, ns:", json.dumps(row), flush=True)
        if "stash" in parts:
            counts = probe(stash.program(folder), 1, 1 << 14, 2_000_000)
            over = [int(sum(counts[held + 1 :])) for held in range(len(counts))]
            print("accesses of 2,000,000 that left over 0, 1, ... blocks:", [*filter(None, over)])


if __name__ == "__main__":
    main()
