"""Builds real programs, once, into .cache/.

    program("lua", "gs")      # an ELF that is not yet verified or signed
    program("lua", "native")  # the same source built by gcc against the system's libc

zlib, bzip2 and zstd are libraries, and are linked with tests/programs/codec.c.
"""

from pathlib import Path
from typing import NamedTuple

from occlum_verify.toolchain import _cache, _libc, _tools
from occlum_verify.toolchain._driver.compile import gcc_command
from occlum_verify.toolchain._driver.options import Options
from tests.support.sources import cached, run, source
from tests.support.toolchain import choice, kept_source, occlum_cc, rewrite_object, target

NAMES = ("lua", "sqlite", "speedtest1", "zlib", "bzip2", "zstd", "tcc")
_OWN = Path(__file__).resolve().parents[1] / "programs"


class Recipe(NamedTuple):
    sources: list[Path]
    flags: list[str]


def recipe(name) -> Recipe:
    root = source("sqlite" if name == "speedtest1" else name)
    if name == "lua":
        unused = ("ltests.c", "onelua.c")
        files = [path for path in sorted(root.glob("*.c")) if path.name not in unused]
        return Recipe(files, ["-DLUA_USE_POSIX"])
    if name in ("sqlite", "speedtest1"):
        main = root / ("build/shell.c" if name == "sqlite" else "test/speedtest1.c")
        flags = [f"-I{root}/build", "-DSQLITE_THREADSAFE=0", "-DSQLITE_OMIT_LOAD_EXTENSION"]
        return Recipe([root / "build/sqlite3.c", main], flags)
    if name == "tcc":
        return Recipe([root / "tcc.c"], [f"-I{_OWN}/tcc"])
    patterns = {
        "zlib": "adler32.c compress.c crc32.c deflate.c inf*.c trees.c uncompr.c zutil.c",
        "bzip2": "blocksort.c bzlib.c compress.c crctable.c decompress.c huffman.c randtable.c",
        "zstd": "common/*.c compress/*.c decompress/*.[cS]",
    }[name]
    files = [path for pattern in patterns.split() for path in sorted(root.glob(pattern))]
    return Recipe([*files, _OWN / "codec.c"], [f"-I{root}", f"-DCODEC_{name.upper()}"])


def program(name, profile, *options) -> Path:
    """`options` are occlum-cc's own: -flto, or --no-check-elimination."""
    files, flags = recipe(name)
    if profile == "native":
        level = "-O0" if "sqlite" in files[0].name else "-O1"
        command = ["gcc", level, "-w", *flags, *files, "-lm", "-o", name]
        key = _cache.key([_cache.tool_identity("gcc"), *map(str, command)], files)
        return cached(f"{name}-native-{key}", lambda folder: run(command, folder)) / name

    optimize = "--no-check-elimination" not in options
    inputs = objects(name, profile, optimize=optimize)
    library = _libc.libc_folder(target(profile), optimize=optimize)
    linker = sorted(path for end in ("py", "ld") for path in Path(_tools.HERE).rglob(f"*.{end}"))
    key = _cache.key([library, *options, *map(str, inputs)], linker)

    def link(folder):
        assert occlum_cc(*choice(profile), *options, *inputs, "-o", folder / name) == 0

    return cached(f"{name}-{target(profile).name}-{key}", link) / name


def objects(name, profile, *, optimize=True) -> list[Path]:
    """The instrumented objects that make up a program."""
    files, flags = recipe(name)
    return [_instrumented(path, flags, profile, optimize) for path in files]


def first_object(path, flags, policy=1) -> Path:
    """gcc takes a minute over SQLite, so each variant starts from the assembly that this keeps."""
    flags = [f"--policy={policy}", "-O2", "-w", *flags]
    command = gcc_command(Options(flags))
    words = [_cache.tool_identity("gcc"), *(word.replace(_tools.HERE, "") for word in command)]

    def build(folder):
        assert occlum_cc("-c", *flags, path, "-o", folder / "file.o") == 0

    return cached(f"object-{path.stem}-{_cache.key(words, [path])}", build) / "file.o"


def _instrumented(path, flags, profile, optimize) -> Path:
    first = first_object(path, flags, target(profile).policy)

    def build(folder):
        rewrite_object(kept_source(first), folder / "file.o", profile, optimize=optimize)

    words = [first.parent.name, _libc.rewriter_key(), target(profile).name, str(optimize)]
    variant = _cache.key(words, [])
    return cached(f"object-{path.stem}-{variant}", build) / "file.o"
