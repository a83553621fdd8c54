"""The C++ and Rust programs of benchmarks.overhead. Each gives its two builds and its arguments."""

from pathlib import Path

from tests.programs.cxx import leveldb, trees
from tests.toolchain.rust import crates

Workload = tuple[Path, Path, list[str]]  # native, sandboxed, arguments


def _db_bench(_folder: Path) -> Workload:
    steps = "fillbatch,fillrandom,readrandom,readseq,readreverse,compact,readrandom"
    native, sandboxed = map(leveldb.db_bench, trees.SIDES)
    return native, sandboxed, [f"--benchmarks={steps}", "--num=100000", "--db=db"]


def _pulldown_cmark(folder: Path) -> Workload:
    """Turns Markdown into HTML: this project's pages, repeated to 16 MB."""
    built, text = crates.program("pulldown-cmark"), folder / "text.md"
    pages = b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].glob("docs/*.md"))))
    text.write_bytes(pages * ((16 << 20) // len(pages)))
    return built.native, built.sandboxed, ["-T", "-S", "-F", str(text)]


LANGUAGES = {"leveldb": _db_bench, "pulldown-cmark": _pulldown_cmark}
