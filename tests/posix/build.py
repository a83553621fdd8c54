"""The suite's conformance tests, each compiled once into .cache/ and relinked when libc changes."""

import functools
import os
import subprocess
from pathlib import Path

from occlum_verify.toolchain import _cache, _libc, _tools
from tests.loader.real.unix import NATIVE
from tests.support import sources, toolchain

PROFILE = "gs2"
# The flags of the suite's Makefile and those that its LDFLAGS recommends, with no warnings.
_FLAGS = ["-O2", "-w", "-std=gnu99", "-D_POSIX_C_SOURCE=200112L", "-D_XOPEN_SOURCE=600"]


@functools.cache
def root() -> Path:
    return sources.source("posixtestsuite")


def tests() -> list[str]:
    """What the suite's locate-test calls executable, by path under conformance/."""
    top = root() / "conformance"
    paths = [path for end in ("c", "sh") for path in top.rglob(f"[0-9]*-[0-9]*.{end}")]
    return sorted(str(path.relative_to(top)) for path in paths if "buildonly" not in path.name)


def programs(test: str) -> list[str]:
    """The C files that a test needs: its own, and the helpers beside it that it runs."""
    path = root() / "conformance" / test
    text = path.read_text(errors="replace")
    helpers = [each for each in path.parent.glob("*buildonly.c") if f"{each.stem}.test" in text]
    own = [test] if path.suffix == ".c" else []
    return own + [str(Path(test).with_name(each.name)) for each in helpers]


@functools.cache
def folder(kind: str) -> Path:
    """Where files of a kind are kept: native, objects or linked."""
    words = [root().name, *_FLAGS, _cache.tool_identity("gcc")]
    target = toolchain.target(PROFILE)
    if kind == "native":
        words += [_cache.tool_identity(NATIVE)]
    else:
        words += [_libc.rewriter_key(), _libc.musl_key(target)]
    if kind == "linked":
        linker = sorted(Path(_tools.HERE, "_link").glob("*.*"))
        words += [_cache.key([os.path.basename(_libc.libc_folder(target))], linker)]
    return sources.cached(f"{kind}-{_cache.key(words, [])}", lambda _: None, "posix")


def _once(kind, name, make) -> Path:
    path = folder(kind) / name.replace("/", ".")
    if not path.exists():
        partial = path.with_name(f"{path.name}.{os.getpid()}")
        make(partial)
        partial.replace(path)
    return path


def _compiler_arguments(name):
    return [*_FLAGS, f"-I{root()}/include", root() / "conformance" / name]


def _native(name: str) -> Path:
    """An empty file if it does not build, as when it has no main function."""

    def make(path):
        command = [NATIVE, "-static", "-s", *_compiler_arguments(name), "-o", path]
        if subprocess.run(command, capture_output=True).returncode:
            path.write_bytes(b"")

    return _once("native", name, make)


def _sandboxed(name: str) -> Path:
    """Approved by the verifier, and not yet signed."""

    def compile_(path):
        toolchain.compile_files(_compiler_arguments(name), path, PROFILE, ["-c"])

    def link(path):
        compiled = _once("objects", f"{name}.o", compile_)
        toolchain.approved(toolchain.compile_files([compiled], path, PROFILE, []))

    return _once("linked", name, link)


def program(target: str, name: str) -> Path:
    return _native(name) if target == NATIVE else _sandboxed(name)
