"""Builds the library under toolchain/stores into the cache, as one object."""

import os
from pathlib import Path

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _libc as libc
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._source import LIBC_MARK, Source, with_stores
from occlum_verify.toolchain._target import GS_2
from occlum_verify.toolchain._tools import BuildError, Scratch

FOLDER = Path(tools.HERE, "stores")
_PUBLIC = Path(tools.HERE, "libc", "process", "include")
_HEADER = _PUBLIC / "occlum" / "store.h"
_MACROS = Path(tools.HERE, "libc", "split", "macros.s")
# These use a store's pointers as any program does. The rest hand them to libc, or to store_copy.
_INSTRUMENTED = ("heap.c", "jumps.c", "strings.c")


def path(*, shuffled: bool = False) -> str:
    files = sorted(each for each in FOLDER.iterdir() if each.is_file())
    read = [*files, _HEADER, _MACROS, Path(__file__)]
    key = cache.key([libc.musl_key(GS_2), libc.rewriter_key(), str(shuffled)], [*map(str, read)])

    def build(folder: str) -> None:
        with Scratch() as scratch:
            parts = [_object(each, scratch, shuffled) for each in files if each.suffix != ".h"]
            tools.run(["ld", "-r", *parts, "-o", os.path.join(folder, "stores.o")])

    return os.path.join(cache.entry(f"stores-{key}", build), "stores.o")


def compiler_flags() -> list[str]:
    from occlum_verify.toolchain._libc import musl

    return [*musl.flags(), *libc.flags_for(GS_2), f"-I{_PUBLIC}"]


def _object(file: Path, scratch: Scratch, shuffled: bool) -> str:
    from occlum_verify.toolchain._rewriter import rewrite

    output = scratch.path(".o")
    if file.suffix == ".s":
        text = _MACROS.read_text() + file.read_text()
    else:
        compiled = file.suffix == ".c"
        text = tools.UNLOADED_UNWIND_TABLES + _assembly(file) + LIBC_MARK
        text = with_stores(text) if file.name in _INSTRUMENTED else text
        source = Source(text, file.name, GS_2.profile, compiled=compiled)
        source.policy = GS_2.policy
        text = rewrite([source], GS_2, shuffled=shuffled)[0]
    assemble(text, b"", output, ["--defsym", "SHUFFLED=1"] * shuffled, scratch)
    return output


def _assembly(file: Path) -> str:
    def build(folder: str) -> None:
        output = os.path.join(folder, "file.s")
        if file.suffix == ".c":
            tools.run(["gcc", "-S", *compiler_flags(), str(file), "-o", output])
        else:
            _compile_zig(file, output, os.path.join(folder, "zig"))

    headers = [*sorted(FOLDER.glob("*.h")), _HEADER]
    read = [file, *(headers if file.suffix == ".c" else [])]
    key = cache.key([libc.musl_key(GS_2)], [*map(str, read)])
    return Path(cache.entry(f"store-file-{key}", build), "file.s").read_text()


def _compile_zig(file: Path, output: str, caches: str) -> None:
    """The wheel that holds musl's source also holds Zig's compiler and standard library."""
    zig = Path(tools.libc_sources()).parents[1] / "zig"
    if not os.access(zig, os.X_OK):
        raise BuildError(f"memory stores need {zig}, of the ziglang wheel, to compile their cipher")
    machine = ["-target", "x86_64-linux-musl", "-mcpu=x86_64+aes+avx", "-fPIC", "-OReleaseFast"]
    outputs = ["-fstrip", "-fno-emit-bin", f"-femit-asm={output}"]
    folders = ["--cache-dir", caches, "--global-cache-dir", caches]
    tools.run([str(zig), "build-obj", str(file), *machine, *outputs, *folders])
