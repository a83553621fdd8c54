"""The scripts that cargo runs in the place of its tools."""

import os
import shlex
import sys
from pathlib import Path

from occlum_verify.common.version import VERSION
from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain._cargo import LIBRARIES
from occlum_verify.toolchain._libc import rewriter_key


def folder(profile: str, standard: str, rustc: str, rustdoc: str) -> str:
    """The sysroot `standard`, with the scripts. If its name changes, cargo builds all again."""
    words = [VERSION, rewriter_key(), sys.executable, standard, rustc, rustdoc]
    name = f"cargo-{profile}-{cache.key(words, [__file__])}"
    final = os.path.join(cache.root(), name)
    commands = {
        "bin/rustc": own("rustc", rustc, final),
        "bin/rustdoc": own("rustdoc", rustdoc, final),
        "occlum-doctest": own("doctest", rustc, final),
        "occlum-link": own("link", profile, os.path.join(standard, LIBRARIES)),
        "occlum-rust-cc": own("cc", profile, "c"),
        "occlum-rust-c++": own("cc", profile, "c++"),
        "occlum-rust-run": own("run", profile, ""),
    }

    def build(new: str) -> None:
        for script, command in commands.items():
            write(Path(new, script), command)
        Path(new, "lib").unlink(missing_ok=True)
        Path(new, "lib").symlink_to(Path("..", os.path.basename(standard), "lib"))

    return cache.entry(name, build)


def own(tool: str, *settings: str) -> list[str]:
    """The command for a tool of __main__.py. It imports nothing from the crate's folder."""
    return [sys.executable, "-P", "-m", __package__, tool, *settings]


def write(path: Path, command: list[str]) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))
    path.chmod(0o755)
    return str(path)
