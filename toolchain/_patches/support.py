"""Builds the running half, under toolchain/patches, into the cache, and adds it to a program."""

import os
import sys
from pathlib import Path

from occlum_verify.common.escape import printable
from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _libc as libc
from occlum_verify.toolchain import _objects as objects
from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._libc import dl
from occlum_verify.toolchain._patches.linked import Linked
from occlum_verify.toolchain._patches.names import demangled, is_named
from occlum_verify.toolchain._target import Target
from occlum_verify.toolchain._tools import Scratch

FOLDER = Path(tools.HERE, "patches")
_PUBLIC = Path(tools.HERE, "libc", "process", "include")


def arguments(target: Target, *, optimize: bool) -> list[str]:
    """For ld, after the user's own. A patch names its program by the build ID."""
    sources = sorted(FOLDER.glob("*.c"))
    headers = [*FOLDER.glob("*.h"), *dl.FOLDER.glob("*.h"), _PUBLIC / "occlum" / "patch.h"]
    words = [libc.musl_key(target), libc.rewriter_key(), str(optimize)]
    key = cache.key(words, [__file__, *map(str, sorted(sources + headers))])

    def build(folder: str) -> None:
        from occlum_verify.toolchain._libc.build import LibcBuild

        files = {}
        for source in sources:
            assembly = Path(folder, f"{source.stem}.s")
            tools.run(["gcc", "-S", *compiler_flags(target), str(source), "-o", str(assembly)])
            files[f"patches/{source.stem}"] = assembly, True
        LibcBuild(target, optimize).objects(files, folder)

    folder = cache.entry(f"patches-{target.name}-{key}", build)
    paths = [os.path.join(folder, f"patches-{each.stem}.o") for each in sources]
    return [*paths, "--build-id=sha1"]


def compiler_flags(target: Target) -> list[str]:
    return [*dl.compiler_flags(target), f"-I{dl.FOLDER}", f"-I{_PUBLIC}"]


def warn_of_missing(names: list[str], path: str, scratch: Scratch) -> None:
    """Of each name of --patchable that no patchable function of the program has."""
    program = Linked(objects.read(path) if os.path.isfile(path) else b"")
    symbols = [each.name for each in program.symbols if program.is_patchable(each)]
    found = demangled(symbols, scratch, parameters=False)
    for name in names if program.symbols else ():
        if name and not any(is_named(name, *each) for each in found.items()):
            message = f"--patchable: no function {name} was made patchable"
            print(f"occlum-cc: warning: {printable(message)}", file=sys.stderr)
