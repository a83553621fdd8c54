"""Finds the C++ library and the unwinder in the cache, and has them built if they are not there.

Each is made in two layers: gcc's assembly, which serves every target, and that rewritten for one.
"""

import os

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain import _libc as libc
from occlum_verify.toolchain._target import GS_2, Target
from occlum_verify.toolchain._tools import HERE

CXX, UNWIND = "libc++", "libunwind"
OVERLAY = os.path.join(HERE, "libcxx")
MACROS = os.path.join(HERE, "libc", "split", "macros.s")

# Our own files that gcc reads for each library, and those in assembly.
_COMPILED = {CXX: ["include/__config"], UNWIND: ["unwind/split/libunwind.cpp"]}
_WRITTEN = {CXX: [], UNWIND: ["unwind/context.s", "unwind/split/context.s", MACROS]}


def assembly_key(name: str) -> str:
    files = [os.path.join(HERE, "_libcxx", "llvm.py"), *_paths(_COMPILED[name])]
    return cache.key([libc.musl_key(GS_2)], files)


def archive(name: str, target: Target, *, optimize: bool = True) -> str:
    """The path of the sandboxed library `name`."""
    words = [assembly_key(name), libc.rewriter_key(), repr(target), str(optimize)]
    key = cache.key(words, [os.path.join(HERE, "_libcxx", "build.py"), *_paths(_WRITTEN[name])])

    def build(folder: str) -> None:
        from occlum_verify.toolchain._libcxx.build import build_archive

        build_archive(name, target, optimize, folder)

    return os.path.join(cache.entry(f"{name}-{target.name}-{key}", build), f"{name}.a")


def _paths(names: list[str]) -> list[str]:
    return [os.path.join(OVERLAY, name) for name in names]
