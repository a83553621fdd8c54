"""Runs cargo occlum, having installed what it needs, and builds real programs with it.

built = program("ripgrep")
built.sandboxed  # what cargo occlum made
built.native     # the objects of the same build, not rewritten, linked to run on Linux
"""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks import overhead_peers
from occlum_verify.toolchain import _cache, _libc, _objects
from occlum_verify.toolchain._assemble import assemble
from occlum_verify.toolchain._cargo import TRIPLE, bundle
from occlum_verify.toolchain._cargo.sysroot import Rust
from occlum_verify.toolchain._source import SECTION, unpack
from occlum_verify.toolchain._target import GS
from occlum_verify.toolchain._tools import Scratch
from tests.support import loader
from tests.support.sources import CACHE, cached, run, source

HERE = Path(__file__).parent
SCRIPTS = Path(sys.executable).parent
TARGETS = CACHE / "rust"
PROGRAMS = {"ripgrep": "rg", "pulldown-cmark": "pulldown-cmark"}  # the binary of each crate

_LIBRARY = "lib/rustlib/src/rust/library"
_KEEPING_LINKER = """#!/bin/sh
kept=$(dirname "$0")/inputs
rm -rf "$kept" && mkdir "$kept" && printf '%s\\n' "$@" >"$kept/arguments"
for file; do case $file in *.rcgu.o) cp "$file" "$kept";; esac; done
exec occlum-link "$@"
"""


@functools.cache
def library_source() -> Path:
    """rustup's component, or conda-forge's where rustup cannot fetch it."""
    rust = Rust()
    if not Path(rust.home, _LIBRARY).is_dir() and shutil.which("rustup"):
        subprocess.run(["rustup", "component", "add", "rust-src"], capture_output=True)
    if Path(rust.home, _LIBRARY).is_dir():
        return Path(rust.home, _LIBRARY)
    return from_conda(f"rust-src={rust.release}") / _LIBRARY


def from_conda(*packages) -> Path:
    def install(folder):
        command = ["micromamba", "create", "-qy", "--no-deps", "-c", "conda-forge", *packages]
        run([*command, "-p", folder / "root"])

    return cached("-".join(packages).replace("=", "-"), install) / "root"


def environment(**variables) -> dict:
    inherited = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MAKELEVEL")}
    return inherited | {
        "PATH": os.pathsep.join([str(SCRIPTS), *os.get_exec_path()]),
        "OCCLUM_LOAD": str(loader.loader()),
        "RUST_SRC_PATH": str(library_source()),
        "RUST_BACKTRACE": "0",
        "CARGO_TERM_COLOR": "never",
        **{name: str(value) for name, value in variables.items()},
    }


def cargo_occlum(folder, *arguments, status=0, **variables) -> subprocess.CompletedProcess:
    done = subprocess.run(
        ["cargo", "occlum", *map(str, arguments)],
        cwd=folder,
        env=environment(**variables),
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done


class Built(NamedTuple):
    sandboxed: Path
    native: Path


def program(name) -> Built:
    """The crate's own release profile, from its own lock file."""
    binary, target = PROGRAMS[name], TARGETS / name

    def build(folder):
        target.mkdir(parents=True, exist_ok=True)
        (target / "linker").write_text(_KEEPING_LINKER)
        (target / "linker").chmod(0o755)
        options = ["--release", "--locked", f"--bin={binary}", f"--target-dir={target}"]
        cargo_occlum(source(name), "rustc", *options, "--", f"-Clinker={target}/linker")
        shutil.copy(target / TRIPLE / "release" / binary, folder / "sandboxed")
        _link_natively(target / "inputs", folder / "native")

    key = _cache.key([Rust().version, _libc.libc_folder(GS), source(name).name], [])
    folder = cached(f"{name}-{key}", build, "rust")
    return Built(folder / "sandboxed", folder / "native")


def _link_natively(inputs, output):
    """With the same libc. It has no unwinder that works, so a panic aborts it."""
    arguments = (inputs / "arguments").read_text().splitlines()
    files = [inputs / Path(each).name for each in arguments if each.endswith(bundle.OBJECT)]
    files += [_native_library(each, inputs) for each in arguments if each.endswith(".rlib")]
    flags = ["-lgcc_eh", "-Wl,--gc-sections,--defsym=_dl_find_object=abort", "-Wl,-u,abort"]
    overhead_peers.link(["-Wl,-(", *files, "-Wl,-)", *flags], output, own_libc=True)


def _native_library(rlib, folder):
    """Its C is assembled from what gcc wrote."""
    members = _objects.members(Path(rlib).read_bytes())
    sources = [unpack(_objects.Elf(data).section(SECTION)) for _, data in members]
    if not any(sources):
        return rlib
    for place, kept in enumerate(sources):
        if kept:
            with Scratch() as scratch:
                assemble(kept.text, b"", path := scratch.path(".o"), [], scratch)
                members[place] = members[place][0], Path(path).read_bytes()
    copy = folder / Path(rlib).name
    copy.write_bytes(_objects.archive(members))
    run(["ar", "s", copy])
    return copy
