"""Rewrites the assembly of the C++ library or the unwinder for one target."""

import os
from pathlib import Path

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._ir.insn import Unsupported
from occlum_verify.toolchain._libc import musl
from occlum_verify.toolchain._libc.build import object_name
from occlum_verify.toolchain._libcxx import MACROS, OVERLAY, UNWIND, llvm
from occlum_verify.toolchain._rewriter import rewrite
from occlum_verify.toolchain._source import REWRITTEN, Source
from occlum_verify.toolchain._target import GS_2, Target
from occlum_verify.toolchain._tools import BuildError, Scratch

_SPLIT = "split/"  # under policy 2, such a file takes the place of the one without this prefix


def _files(library: str, target: Target) -> dict[str, Path]:
    files = llvm.assembly(library)
    if library == UNWIND:
        files |= {each: Path(OVERLAY, f"unwind/{each}.s") for each in ("context", "split/context")}
    return {
        name: files.get(_SPLIT + name, path) if target is GS_2 else path
        for name, path in files.items()
        if not name.startswith(_SPLIT)
    }


def build_object(
    library: str, name: str, path: Path, target: Target, optimize: bool, output: str
) -> None:
    text, record = tools.read_text(str(path)), b""
    if text.startswith(REWRITTEN):
        text = tools.read_text(MACROS) + text
    else:
        compiled = not path.is_relative_to(OVERLAY)
        source = Source(text, name, target.profile, compiled=compiled, optimize=optimize)
        source.policy = target.policy
        try:
            text, record = rewrite([source], target)[0], source.pack()
        except Unsupported as error:
            raise BuildError(f"in {library}, {error.where}: {error}") from None
    with Scratch() as scratch:
        assemble(text, record, output, [], scratch)


def build_archive(library: str, target: Target, optimize: bool, folder: str) -> None:
    files = _files(library, target)
    objects = {name: os.path.join(folder, object_name(name)) for name in files}

    def build_one(name: str) -> None:
        build_object(library, name, files[name], target, optimize, objects[name])

    musl.in_parallel(f"instrumenting {library} for {target.name}", build_one, list(files))
    archive = Path(folder, f"{library}.a")
    archive.unlink(missing_ok=True)  # an interrupted build may have left half
    tools.run(["ar", "rcsD", str(archive), *objects.values()])
    for path in objects.values():
        os.unlink(path)
