"""Stands in for rustc. What is built for the host, such as a build script, passes through."""

import os
import subprocess
from contextlib import suppress

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._cargo import TRIPLE, features

# These follow the user's flags, and so override them.
FLAGS = [
    "-Ctarget-feature=+crt-static",
    "-Clink-self-contained=no",
    "-Crelocation-model=pie",
    "-Crelro-level=off",  # calls are then direct, and not through the GOT
    "-Csplit-debuginfo=off",
]
STATIC_LIBRARY = "--static-library"  # asks the linker to rewrite one
_UNSTABLE = "-Zunstable-options"
_BOOTSTRAP, _USERS_BOOTSTRAP = "RUSTC_BOOTSTRAP", "CARGO_OCCLUM_BOOTSTRAP"
_PRINTED_BY_A_BUILD = {"link-args", "native-static-libs"}
_OTHER_NAMES = {"--codegen": "-C"}
_WANTED = (
    *("-C", "-o", "--target", "--emit", "--print", "--out-dir", "--crate-name"),
    *("--sysroot", "--cap-lints"),
)


class _Call:
    """What matters here of rustc's arguments."""

    def __init__(self, arguments: list[str]) -> None:
        self.values: dict[str, list[str]] = {flag: [] for flag in _WANTED}
        words = iter(expanded(arguments))
        for word in words:
            is_long = word.startswith("--")
            flag, equals, value = word.partition("=") if is_long else (word[:2], word[2:], word[2:])
            flag = _OTHER_NAMES.get(flag, flag)
            if flag in self.values:
                self.values[flag].append(value if equals else next(words, ""))
        pairs = (each.partition("=") for each in self.values["-C"])
        self.codegen = {name.replace("_", "-"): value for name, _, value in pairs}
        kinds = ",".join(self.values["--emit"] or ["link"]).split(",")
        self.emits = {kind.partition("=")[0] for kind in kinds}
        prints = {each.partition("=")[0] for each in self.values["--print"]}
        self.links = "link" in self.emits and prints <= _PRINTED_BY_A_BUILD

    def last(self, flag: str) -> str:
        return "".join(self.values[flag][-1:])


def expanded(arguments: list[str]) -> list[str]:
    """An argument `@file` stands for the lines of that file."""
    words = []
    for each in arguments:
        is_file = each.startswith("@") and os.path.isfile(each[1:])
        words += tools.read_text(each[1:]).splitlines() if is_file else [each]
    return words


def run(rustc: str, sysroot: str, arguments: list[str]) -> int:
    """`sysroot` is empty while the standard library is being built."""
    call = _Call(arguments)
    command = [rustc, *arguments]
    if call.last("--target") == TRIPLE:
        command += FLAGS + features.flags(rustc, call.values["-C"])
        command += ["--sysroot", sysroot] if sysroot and not call.last("--sysroot") else []
        if call.links and (call.last("-o") or call.last("--crate-name")) not in ("", os.devnull):
            command += [] if sysroot or call.last("--cap-lints") else ["--cap-lints=allow"]
            return _build(command, call, sysroot)
    os.execv(rustc, command)


def run_rustdoc(rustdoc: str, sysroot: str, arguments: list[str]) -> int:
    """Only an unstable option makes it compile doctests with another rustc than its own."""
    command, variables = [rustdoc, *arguments], dict(os.environ)
    if _Call(arguments).last("--target") == TRIPLE:
        command += [f"--sysroot={sysroot}", _UNSTABLE, f"--test-builder={sysroot}/occlum-doctest"]
        variables |= {_BOOTSTRAP: "1", _USERS_BOOTSTRAP: os.environ.get(_BOOTSTRAP, "")}
    os.execve(rustdoc, command, variables)


def run_for_rustdoc(rustc: str, sysroot: str, arguments: list[str]) -> int:
    """Undoes that, so that a doctest is as stable as its crate."""
    del os.environ[_BOOTSTRAP]
    if wanted := os.environ.pop(_USERS_BOOTSTRAP):
        os.environ[_BOOTSTRAP] = wanted
    arguments = expanded(arguments)
    with suppress(ValueError):
        arguments.remove(_UNSTABLE)
    return run(rustc, sysroot, arguments)


def _build(command: list[str], call: _Call, sysroot: str) -> int:
    from occlum_verify.toolchain._cargo import bundle

    if output := call.last("-o"):  # a doctest, or a build script's probe
        folder, name = os.path.split(output)
        stem = name[3:-5] if name.endswith(".rlib") else name
        command += [f"--emit=link,asm={os.path.join(folder, stem)}.s", "-Ccodegen-units=1"]
    else:
        folder = call.last("--out-dir")
        stem = call.last("--crate-name") + call.codegen.get("extra-filename", "")
        command.append("--emit=link,asm")
        if "codegen-units" not in call.codegen:  # rustc's defaults, which --emit=asm would change
            command.append(f"-Ccodegen-units={256 if 'incremental' in call.codegen else 16}")
    rlib, static = (os.path.join(folder, f"lib{stem}.{kind}") for kind in ("rlib", "a"))
    before = {path: _identity(path) for path in (rlib, static)}
    _remove_assembly(folder, stem)
    status = subprocess.run(command, close_fds=False, check=False).returncode  # for the jobserver
    if status == 0 and _identity(rlib) != before[rlib]:
        bundle.add(rlib)
    if status == 0 and _identity(static) != before[static]:
        status = subprocess.run([f"{sysroot}/occlum-link", STATIC_LIBRARY, static]).returncode
    if "asm" not in call.emits:
        _remove_assembly(folder, stem)
    return status if status >= 0 else 128 - status


def _identity(path: str) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        status = os.stat(path)
        return status.st_ino, status.st_mtime_ns
    return None


def _remove_assembly(folder: str, stem: str) -> None:
    with suppress(FileNotFoundError):
        for name in os.listdir(folder or "."):
            if name == stem + ".s" or (name.startswith(stem + ".") and name.endswith(".rcgu.s")):
                os.unlink(os.path.join(folder, name))
