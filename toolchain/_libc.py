"""Finds the sandboxed C library in the cache, and has it built if it is not there.

It is made in layers, so that a change rebuilds only what depends on it: musl as gcc compiles it,
the same rewritten for one profile, and that with the files under libc/ laid over it.
"""

import functools
import os

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain._tools import HERE, SANDBOX_FLAGS, TUNING_FLAGS, libc_sources

FLAGS = [*TUNING_FLAGS, *SANDBOX_FLAGS]  # beside musl's own
_REWRITER = (
    *(
        "_facts",
        "_guards",
        "_hoist",
        "_insn",
        "_instrument",
        "_isa",
        "_libc_build",
        "_lower",
        "_reader",
    ),
    *("_returns", "_rewriter", "_source", "_statements", "_trampolines", "_unit"),
)


def _modules(*names: str) -> list[str]:
    return [os.path.join(HERE, f"{name}.py") for name in names]


def overlay_files() -> list[str]:
    """In the order in which they are laid over musl: those under libc/process come last."""
    root = os.path.join(HERE, "libc")
    paths = [
        os.path.join(folder, name)
        for folder, _, names in os.walk(root)
        for name in names
        if name.endswith((".c", ".h", ".s"))
    ]
    return sorted(paths, key=lambda path: (path.startswith(os.path.join(root, "process")), path))


def musl_key() -> str:
    version = os.path.join(libc_sources(), "musl", "src", "internal", "version.h")
    return cache.key([cache.tool_identity("gcc"), *FLAGS], [*_modules("_musl"), version])


@functools.cache
def rewriter_key() -> str:
    return cache.key([cache.tool_identity("as")], _modules(*_REWRITER))


def libc_folder(profile: str, *, optimize: bool = True) -> str:
    """The folder that holds start.o and libc.a."""
    base = cache.key([musl_key(), rewriter_key(), profile, str(optimize)], [])
    overlay = overlay_files()
    names = [os.path.relpath(path, HERE) for path in overlay]

    def build(folder: str) -> None:
        from occlum_verify.toolchain._libc_build import LibcBuild

        LibcBuild(profile, optimize).build(folder, f"musl-{profile}-{base}")

    return cache.entry(f"libc-{profile}-{cache.key([base, *names], overlay)}", build)
