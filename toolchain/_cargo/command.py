"""The cargo-occlum command."""

import json
import os
import subprocess
import sys

from occlum_verify.common import ending
from occlum_verify.common.version import VERSION
from occlum_verify.toolchain._cargo import GRANTS, JOBS, NAME, TRIPLE, stand_ins, sysroot
from occlum_verify.toolchain._cargo.options import Options
from occlum_verify.toolchain._tools import BuildError

_HELP = """\
usage: cargo occlum build|run|test|bench|check|rustc|clean [options] [cargo's options] [-- ARGS...]

Builds a Rust crate for the Occlum sandbox, into target/occlum. run, test and bench verify each
program and run it confined to the current folder and that one, by occlum-run --dev. The first build
with each version of Rust builds its standard library, and needs `rustup component add rust-src`.

  --sandbox gs|mpx        the sandbox profile (default: gs); --profile is cargo's own
  --dir HOST[:GUEST]      let the program use another directory
  --listen ADDRESS:PORT   let it listen there
  --connect ADDRESS:PORT  let it connect there
  --explain               say what it was denied, and which option would allow that
  --memory, --stack, --max-threads, --max-descriptors, --trace
                          as for occlum-run --dev
  --version, --help

examples:
  cargo occlum build --release
  cargo occlum run --listen 127.0.0.1:8080 -- --port 8080
  cargo occlum test

The standard library is cached in $OCCLUM_CC_CACHE, by default ~/.cache/occlum-verify.
Exit status: cargo's, or 1 if cargo could not be started."""

_TARGET = "CARGO_TARGET_" + TRIPLE.upper().replace("-", "_")


def main() -> int:
    return ending.guarded(NAME, lambda: _status(sys.argv[1:]), failure=1)


def _status(arguments: list[str]) -> int:
    try:
        options = Options(arguments[1:] if arguments[:1] == ["occlum"] else arguments)
        if options.question:
            print(_HELP if options.question == "--help" else f"{NAME} {VERSION}")
            return 0
        _become_cargo(options)
    except BuildError as error:
        if str(error):
            ending.complain(NAME, str(error))
    return 1


def _become_cargo(options: Options) -> None:
    rust = sysroot.Rust()
    command = [rust.cargo, options.command]
    if chosen := options.given("--target-dir"):
        target = os.path.abspath(chosen[-1].partition("=")[2])
    else:
        target = _target_folder(rust, options)
        command.append(f"--target-dir={target}")
    variables = dict(os.environ)
    if options.command != "clean":
        command.append(f"--target={TRIPLE}")
        standard = sysroot.folder(rust, options.for_any_build())
        folder = stand_ins.folder(options.profile, standard, rust.rustc, rust.rustdoc)
        variables |= _variables(folder, options)
        variables[GRANTS] = json.dumps([*options.grants, "--dir", f"{target}/{TRIPLE}"])
    sys.stderr.flush()
    os.execve(rust.cargo, command + options.cargo, variables)


def _target_folder(rust: sysroot.Rust, options: Options) -> str:
    """Inside cargo's own, and apart from any ordinary build for musl."""
    command = [rust.cargo, "metadata", "--no-deps", "--format-version=1"]
    command += options.given("--manifest-path", "--config")
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:  # otherwise the build repeats what it said
        sys.stderr.buffer.write(done.stderr)
        raise BuildError("")
    name = "occlum" if options.profile == "gs" else f"occlum-{options.profile}"
    return os.path.join(json.loads(done.stdout)["target_directory"], name)


def _variables(folder: str, options: Options) -> dict[str, str]:
    variables = {
        "RUSTC": f"{folder}/bin/rustc",
        "RUSTDOC": f"{folder}/bin/rustdoc",
        f"{_TARGET}_LINKER": f"{folder}/occlum-link",
        f"{_TARGET}_RUNNER": "occlum-rust-run",  # cargo would split a path at its spaces
        "PATH": os.pathsep.join([folder, *os.get_exec_path()]),
        JOBS: options.jobs(),
    }
    c_tools = {"CC": f"{folder}/occlum-rust-cc", "CXX": f"{folder}/occlum-rust-c++", "AR": "ar"}
    for tool, path in c_tools.items():  # as the cc crate spells them
        variables[f"{tool}_{TRIPLE}"] = variables[f"{tool}_{TRIPLE.replace('-', '_')}"] = path
    return variables
