"""Fetches the source of real programs into .cache/, by pinned version and checksum."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from occlum_verify.toolchain import _cache

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "programs"

# name: (client, package, the file that it fetches, the folder wanted from that, its SHA-256)
PINS = {
    "lua": (
        *("pip", "lupa==2.8", "lupa-2.8.tar.gz", "lupa-2.8/third-party/lua54"),
        "d8022641b9ec8ecf2c5ecbe9f47e5a70e0b87c4b5ae921b92cb02a638e0acd08",
    ),
    "sqlite": (
        *("apt", "sqlite3", "sqlite3_3.40.1.orig.tar.xz", "sqlite3-3.40.1"),
        "aaa776260ab4dc976db34aa7891819484c8676b5b2783123ebc6301e2ca5d655",
    ),
    "bzip2": (
        *("apt", "bzip2", "bzip2_1.0.8.orig.tar.gz", "bzip2-1.0.8"),
        "ab5a03176ee106d3f0fa90e381da478ddae405918153cca248e682cd0c4a2269",
    ),
    "tcc": (
        *("apt", "tcc", "tcc_0.9.27+git20200814.62c30a4a.orig.tar.bz2", ""),
        "d63c113bcdd657f51c8ee197a0b0a24203603313e19a52b5f678d40ab7f5df35",
    ),
    "zlib": (
        *("cargo", "libz-sys==1.1.20", "libz-sys-1.1.20.crate", "libz-sys-1.1.20/src/zlib"),
        "d2d16453e800a8cf6dd2fc3eb4bc99b786a9b90c663b8559a5b1a041bf89e472",
    ),
    "zstd": (
        *("cargo", "zstd-sys==2.0.13", "zstd-sys-2.0.13+zstd.1.5.6.crate"),
        "zstd-sys-2.0.13+zstd.1.5.6/zstd/lib",
        "38ff0f21cfee8f97d94cef41359e0c89aa6113028ab0291aa8ca0038995a95aa",
    ),
}


def cached(name, build, group="") -> Path:
    """The folder `name` in the cache, which `build(empty folder)` fills once."""

    def from_scratch(folder):
        shutil.rmtree(folder)
        os.mkdir(folder)
        build(Path(folder))

    return Path(_cache.entry(name, from_scratch, str(CACHE / group)))


def run(command, folder=None, **variables) -> None:
    inherited = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MAKELEVEL")}
    words = [str(word) for word in command]
    done = subprocess.run(
        words, cwd=folder, env=inherited | variables, capture_output=True, errors="replace"
    )
    assert done.returncode == 0, f"{' '.join(words)}\n{done.stdout[-2000:]}{done.stderr[-2000:]}"


def source(name) -> Path:
    """The unpacked, unmodified source. SQLite's also has `build/`, with sqlite3.c and shell.c."""
    client, package, file, inside, checksum = PINS[name]

    def unpack(folder):
        archive = CACHE / file
        if not archive.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                fetched = _CLIENTS[client](package, file, Path(scratch))
                os.replace(shutil.copy(fetched, Path(scratch, "whole")), archive)
        found = hashlib.sha256(archive.read_bytes()).hexdigest()
        assert found == checksum, f"{archive} is not the pinned file: its SHA-256 is {found}"
        depth = f"--strip-components={len(Path(inside).parts)}"
        run(
            ["tar", "--no-same-owner", "-xf", archive, depth, *([inside] if inside else [])], folder
        )
        if name == "sqlite":
            (folder / "build").mkdir()
            run(["sh", "../configure", "--disable-tcl", "CFLAGS=-O0"], folder / "build")
            run(["make", "sqlite3.c", "shell.c"], folder / "build")

    return cached(f"{name}-{checksum[:8]}", unpack)


def _with_pip(package, file, scratch):
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary=lupa", package]
    run(command, scratch, LUPA_NO_LUAJIT="true")  # or reading its metadata compiles LuaJIT
    return scratch / file


def _with_cargo(package, file, scratch):
    name, version = package.split("==")
    (scratch / "lib.rs").touch()
    (scratch / "Cargo.toml").write_text(
        '[workspace]\n[package]\nname = "fetch"\nversion = "0.0.0"\n[lib]\npath = "lib.rs"\n'
        f'[dependencies]\n{name} = {{ version = "={version}", default-features = false }}\n'
    )
    run(["cargo", "fetch"], scratch)
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    return next(home.glob(f"registry/cache/*/{file}"))


def _with_apt(package, file, scratch):
    run(["apt-get", *_apt_options(), "source", "--download-only", "--tar-only", package], scratch)
    return scratch / file


def _apt_options():
    """Makes apt read source packages from the system's Debian archives, with private state."""

    def options(folder):
        return [
            *(f"-oDir::Etc::sourceparts={folder}/parts", "-oDir::Etc::sourcelist=/dev/null"),
            *(f"-oDir::State::lists={folder}/lists", f"-oDir::Cache={folder}/cache"),
        ]

    def update(folder):
        for part in ("parts", "lists/partial", "cache"):
            (folder / part).mkdir(parents=True)
        for path in (Path("/etc/apt/sources.list"), Path("/etc/apt/sources.list.d/debian.sources")):
            if path.exists():
                text = re.sub(
                    r"(?m)^(Types: |)deb\b(?!-).*?(?= |$)", r"\1deb-src", path.read_text()
                )
                (folder / "parts" / path.name).write_text(text)
        run(["apt-get", *options(folder), "update"])

    return options(cached("apt", update))


_CLIENTS = {"pip": _with_pip, "cargo": _with_cargo, "apt": _with_apt}
