"""The newest compilers and binutils, which micromamba fetches from conda-forge."""

import os
from pathlib import Path

from tests.support import sources

_TRIPLE = "x86_64-conda-linux-gnu"
_BINUTILS = ("as", "ld", "ar", "objcopy")

# name: (package, {command: the package's name for it})
PINS = {
    "clang-23": ("clang-23=23.1", {"clang": "clang-23"}),
    "gcc-16": ("gxx_impl_linux-64=16.2", {"gcc": f"{_TRIPLE}-gcc"}),
    "binutils-2.46": ("binutils_impl_linux-64=2.46", {t: f"{_TRIPLE}-{t}" for t in _BINUTILS}),
}


def folder(name) -> Path:
    """Holds the package's commands, under their usual names."""
    package, commands = PINS[name]

    def install(new):
        sources.run(["micromamba", "create", "-y", "-p", new / "e", "-c", "conda-forge", package])
        (new / "bin").mkdir()
        for command, real in commands.items():
            (new / "bin" / command).symlink_to(f"../e/bin/{real}")

    return sources.cached(name, install) / "bin"


def compiler(name) -> str:
    """What to give --compiler. A name with no pin stands for itself."""
    return str(next(folder(name).iterdir())) if name in PINS else name


def path_with(*names) -> str:
    return os.pathsep.join([*(str(folder(name)) for name in names), os.environ["PATH"]])
