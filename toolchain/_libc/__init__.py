"""Finds the sandboxed C library in the cache, and has it built if it is not there.

It is made in layers, so that a change rebuilds only what depends on it: musl as gcc compiles it,
the same rewritten for one target, and that with the files under libc/ laid over it.
"""

import functools
import os

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain._target import GS, GS_2, Target
from occlum_verify.toolchain._tools import (
    HERE,
    SANDBOX_FLAGS,
    SPLIT_FLAGS,
    TUNING_FLAGS,
    libc_sources,
)

FLAGS = [*TUNING_FLAGS, *SANDBOX_FLAGS]  # beside musl's own
_LAST_FOLDERS = ("process", "split")  # under libc/. The second is for policy 2 only.
# Every other folder's modules take part in making it.
_NOT_FOR_LIBC = ("_cargo", "_driver", "_libcxx", "_link", "libc", "libcxx", "__pycache__")
_GCC_VARIABLES = ("GCC_EXEC_PREFIX", "COMPILER_PATH")  # these can change which cc1 it runs


def flags_for(target: Target) -> list[str]:
    return FLAGS + SPLIT_FLAGS if target is GS_2 else FLAGS


def overlay_files(target: Target = GS) -> list[str]:
    """In the order in which they are laid over musl."""
    root = os.path.join(HERE, "libc")
    paths = [
        os.path.join(folder, name)
        for folder, _, names in os.walk(root)
        for name in names
        if name.endswith((".c", ".h", ".s")) and folder != os.path.join(root, "dl")  # see dl.py
    ]
    process, split = (os.path.join(root, name, "") for name in _LAST_FOLDERS)
    paths = [path for path in paths if target is GS_2 or not path.startswith(split)]
    return sorted(paths, key=lambda path: (path.startswith(split), path.startswith(process), path))


def musl_key(target: Target = GS) -> str:
    """Stands for gcc, its flags, and the wheel that holds musl's source."""
    packages = os.path.normpath(os.path.join(libc_sources(), "..", "..", ".."))
    wheel = sorted(name for name in os.listdir(packages) if name.startswith("ziglang-"))
    gcc = [cache.tool_identity("gcc"), *(os.environ.get(name, "") for name in _GCC_VARIABLES)]
    version = os.path.join(libc_sources(), "musl", "src", "internal", "version.h")
    files = [os.path.join(HERE, "_libc", "musl.py"), version]
    return cache.key([*gcc, *wheel, *flags_for(target)], files)


@functools.cache
def rewriter_key() -> str:
    """Stands for all that turns gcc's assembly into an archive."""
    files = []
    for folder, inner, names in os.walk(HERE):
        inner[:] = [name for name in inner if name not in _NOT_FOR_LIBC]
        files += [f"{folder}/{name}" for name in names if name.endswith(".py")]
    return cache.key([cache.tool_identity("as"), cache.tool_identity("ar")], sorted(files))


def libc_folder(target: Target, *, optimize: bool = True) -> str:
    """The folder that holds start.o and libc.a."""
    overlay = overlay_files(target)
    names = [os.path.relpath(path, HERE) for path in overlay]
    base = cache.key([musl_key(target), rewriter_key(), repr(target), str(optimize), *names], [])

    def build(folder: str) -> None:
        from occlum_verify.toolchain._libc.build import LibcBuild

        LibcBuild(target, optimize).build(folder, f"musl-{target.name}-{base}")

    return cache.entry(f"libc-{target.name}-{cache.key([base], overlay)}", build)
