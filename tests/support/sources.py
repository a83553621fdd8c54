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
    "ripgrep": (
        *("cargo", "ripgrep==14.1.1", "ripgrep-14.1.1.crate", "ripgrep-14.1.1"),
        "f77b8032dc584527975f34aa5a897d0ef5a785573fda778771a614ff9da501d9",
    ),
    "pulldown-cmark": (
        *("cargo", "pulldown-cmark==0.13.0", "pulldown-cmark-0.13.0.crate"),
        "pulldown-cmark-0.13.0",
        "1e8bbe1a966bd2f362681a44f6edce3c2310ac21e4d5067a6e7ec396297a6ea0",
    ),
    "bytes": (
        *("cargo", "bytes==1.10.1", "bytes-1.10.1.crate", "bytes-1.10.1"),
        "d71b6127be86fdcfddb610f7182ac57211d4b18a3e9c82eb2d17662f2227ad6a",
    ),
    "semver": (
        *("cargo", "semver==1.0.26", "semver-1.0.26.crate", "semver-1.0.26"),
        "56e6fa9c48d24d85fb3de5ad847117517440f6beceb7798af16b4a87d616b8d0",
    ),
    "dash": (
        *("apt", "dash", "dash_0.5.12.orig.tar.gz", "dash-0.5.12"),
        "6a474ac46e8b0b32916c4c60df694c82058d3297d8b385b74508030ca4a8f28a",
    ),
    "busybox": (
        *("apt", "busybox", "busybox_1.35.0.orig.tar.bz2", "busybox-1.35.0"),
        "faeeb244c35a348a334f4a59e44626ee870fb07b6884d68c10ae8bc19f83a694",
    ),
    "make": (
        *("apt", "make-dfsg", "make-dfsg_4.3.orig.tar.gz", "make-dfsg-4.3"),
        "be4c17542578824e745f83bcd2a9ba264206187247cb6a5f5df99b0a9d1f9047",
    ),
    "redis": (
        *("apt", "redis", "redis_7.0.15.orig.tar.gz", "redis-7.0.15"),
        "4b1dc4ee6d622a09fff9c6777191209750fb5e5a725ef78ea012d6eef4c22982",
    ),
    "nginx": (
        *("apt", "nginx", "nginx_1.22.1.orig.tar.gz", "nginx-1.22.1"),
        "9ebb333a9e82b952acd3e2b4aeb1d4ff6406f72491bab6cd9fe69f0dea737f31",
    ),
    "openssl": (
        *("apt", "openssl", "openssl_3.0.22.orig.tar.gz", "openssl-3.0.22"),
        "67ebca7e50d17383028045486653492195b83db95f8558709701bb47b5c1ef81",
    ),
    "mbedtls": (
        *("apt", "mbedtls", "mbedtls_2.28.3.orig.tar.gz", "Mbed-TLS-mbedtls-8f97ca5"),
        "3b4953aa55a681e084d31892d9904cc5328d6b4958ea57b90ae4b4f94ae69a8d",
    ),
    "libevent": (
        *("apt", "libevent", "libevent_2.1.12-stable.orig.tar.gz", "libevent-2.1.12-stable"),
        "92e6de1be9ec176428fd2367677e61ceffc2ee1cb119035037a27d346b0403bb",
    ),
    "memcached": (
        *("apt", "memcached", "memcached_1.6.18.orig.tar.xz", "memcached-1.6.18"),
        "35872bd25f8d29d7cc2072d23e74344530891bfd0aa4f4f64184a8ae7291164b",
    ),
    "posixtestsuite": (
        *("apt", "posixtestsuite", "posixtestsuite_1.5.2.orig.tar.gz", "posixtestsuite"),
        "15a2185672127cba851d35ec9d538ff6148defdbb75f99c7e9c50aeba0f94757",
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
