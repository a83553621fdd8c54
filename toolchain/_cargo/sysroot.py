"""Finds the user's Rust, and builds its standard library for musl into the cache, once."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from occlum_verify.toolchain import _cache as cache
from occlum_verify.toolchain._cargo import LIBRARIES, NAME, TRIPLE, bundle, rustc, stand_ins
from occlum_verify.toolchain._tools import BuildError

OLDEST = (1, 85)

_FLAGS = [
    "-Zforce-unstable-if-unmarked",  # as in Rust's own build: std's dependencies are not the user's
    "-Cmetadata=occlum-std",
    "-Cembed-bitcode=yes",  # for a profile with lto
]
_SETTINGS = [
    "profile.release.debug=0",
    "profile.release.opt-level=3",
    "profile.release.panic='unwind'",
    "profile.release.lto=false",
    "profile.release.incremental=false",
    "profile.release.codegen-units=1",
    "profile.release.package.compiler_builtins.codegen-units=1",
    "profile.release.package.proc_macro.opt-level=0",  # a program can link it, but never call it
    "profile.release.package.test.opt-level=1",
]
_NOT_FOR_STD = ("CARGO_PROFILE_", "CARGO_UNSTABLE_", "CARGO_INCREMENTAL", "CARGO_BUILD_BUILD_DIR")


class Rust:
    """The toolchain that cargo would use here."""

    def __init__(self) -> None:
        self.cargo = _find("CARGO", "cargo")
        compiler = _find("RUSTC", "rustc")
        self.version = _ask(compiler, "-vV")
        facts = dict(line.partition(": ")[::2] for line in self.version.splitlines())
        self.release = facts.get("release", "0.0")
        if tuple(map(int, self.release.split(".")[:2])) < OLDEST:
            raise BuildError(
                f"this needs Rust {OLDEST[0]}.{OLDEST[1]} or later, and rustc is {self.release}"
            )
        if facts.get("host") == TRIPLE:
            raise BuildError(f"this needs a Rust whose host is not {TRIPLE}; use the gnu one")
        self.home = _ask(compiler, "--print=sysroot").strip()
        # rustup's proxy would choose again in each folder.
        self.rustc = shutil.which("rustc", path=os.path.join(self.home, "bin")) or compiler
        self.rustdoc = os.environ.get("RUSTDOC") or os.path.join(
            os.path.dirname(self.rustc), "rustdoc"
        )

    def source(self) -> Path:
        chosen = os.environ.get("RUST_SRC_PATH")
        folder = Path(chosen or os.path.join(self.home, "lib/rustlib/src/rust/library")).absolute()
        if (folder / "sysroot" / "Cargo.toml").is_file():
            return folder
        if chosen:
            raise BuildError(f"$RUST_SRC_PATH names {chosen}, which is not Rust's `library` folder")
        raise BuildError(
            "the source of Rust's standard library is missing: run `rustup component add rust-src`,"
            f" or install the package rust-src {self.release} from where your Rust came"
        )


def _find(variable: str, name: str) -> str:
    if found := shutil.which(os.environ.get(variable) or name):
        return os.path.abspath(found)
    raise BuildError(f"cannot find {os.environ.get(variable) or name}; install Rust from rustup.rs")


def _ask(compiler: str, question: str) -> str:
    done = subprocess.run([compiler, question], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise BuildError(f"{compiler} {question} failed")
    return done.stdout


def folder(rust: Rust, cargo_options: list[str]) -> str:
    """It holds what rustc wrote, and so serves each profile and each version of the rewriter."""
    key = cache.key([rust.version, bundle.MEMBER, *rustc.FLAGS, *_FLAGS, *_SETTINGS], [])
    name = f"rust-{rust.release}-{key}"
    if not os.path.isdir(os.path.join(cache.root(), name)):
        rust.source()
    return cache.entry(name, lambda new: _build(rust, Path(new), cargo_options))


def _build(rust: Rust, new: Path, cargo_options: list[str]) -> None:
    source, work = rust.source(), new / "work"
    if "--quiet" not in cargo_options:
        print(
            f"{NAME}: building the standard library of Rust {rust.release}, once", file=sys.stderr
        )
    variables = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_FOR_STD)} | {
        "RUSTC": stand_ins.write(work / "occlum-rustc", stand_ins.own("rustc", rust.rustc, "")),
        "RUSTC_WRAPPER": "",
        "RUSTC_WORKSPACE_WRAPPER": "",
        "RUSTC_BOOTSTRAP": "1",  # std itself uses unstable features, in every release
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(_FLAGS),
    }
    command = [
        *(rust.cargo, "build", "--release", "--locked", "--features=backtrace", *cargo_options),
        *(f"--manifest-path={source}/sysroot/Cargo.toml", f"--target={TRIPLE}"),
        *(f"--target-dir={work}", "--message-format=json-render-diagnostics"),
        *(f"--config={each}" for each in _SETTINGS),
    ]
    # Not in the user's project, whose vendored sources would lack the dependencies of std.
    done = subprocess.run(
        command, cwd="/", env=variables, stdout=subprocess.PIPE, close_fds=False, check=False
    )
    if done.returncode:
        raise BuildError(
            f"cannot build the standard library in {source}; it must be that of Rust "
            f"{rust.release}, and cargo must be able to fetch its dependencies"
        )
    libraries = new / LIBRARIES
    shutil.rmtree(libraries, ignore_errors=True)
    libraries.mkdir(parents=True)
    for line in done.stdout.splitlines():
        for path in map(Path, json.loads(line).get("filenames", [])):
            if path.suffix == ".rlib" and path.parent == work / TRIPLE / "release" / "deps":
                os.link(path, libraries / path.name)
    shutil.rmtree(work)
