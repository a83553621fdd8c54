"""occlum-run: compile, verify, sign with a throwaway key, and run."""

import argparse
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from occlum_verify.cli._workers import run_job
from occlum_verify.cli.dev import _modules
from occlum_verify.common import command, ending
from occlum_verify.common.errors import Failed
from occlum_verify.common.stopping import STOPS
from occlum_verify.disasm import policy

NAME = "occlum-run"
FAILED, REJECTED = 125, 126  # as occlum-load has them

_PR_SET_PDEATHSIG = 1
_HERE = Path(__file__).resolve().parent
_MODULES = "/usr/local/lib"  # in the sandbox, where the dynamic linker looks by itself
_CXX = (".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".CPP", ".ii")
_LOADER_OPTIONS = {
    "--dir": ("HOST[:GUEST]", "let the program use a directory"),
    "--env": ("NAME=VALUE", "set an environment variable"),
    "--listen": ("ADDRESS:PORT", "let the program listen there"),
    "--connect": ("ADDRESS:PORT", "let the program connect there"),
    "--memory": ("SIZE", "the size of the program's memory"),
    "--stack": ("SIZE", "the size of its stack"),
    "--max-threads": ("N", "how many threads it may have"),
    "--max-descriptors": ("N", "how many descriptors it may have"),
    "--shuffle": ("INTERVAL", "link it for shuffling, and move its functions this often: 50ms"),
}
_LOADER_FLAGS = {
    "--trace": "show the program's system calls",
    "--explain": "say what was denied, and which option would allow it",
}
_FILES = {
    "--print-cmake-toolchain": ("occlum.cmake", "the CMake toolchain file"),
    "--print-meson-cross-file": ("occlum-meson.ini", "the Meson cross file"),
}
_EPILOG = """\
Every other option goes to occlum-cc, or with a C++ file to occlum-c++, after -O2 -g. A single FILE
that is already a program is not compiled. Its modules are verified and signed too: those that it
was linked against, and those that it opens in a granted folder. occlum-load is taken from
$OCCLUM_LOAD, from PATH, or from the checkout's build.

examples:
  occlum-run hello.c
  occlum-run --dir . -DNDEBUG main.c util.c -lm -- input.txt
  occlum-run --dev make check

exit status:
  the program's own; 126 if it was rejected; 125 if it did not compile or could not be run"""
_DEV_EPILOG = """\
The programs get the current directory, a new $TMPDIR, and the environment and standard streams of
whoever starts them. They get no network unless it is granted. COMMAND itself is not confined.

examples:
  occlum-run --dev sh -c './configure CC=occlum-cc && make check'
  occlum-run --dev --dir ../source:ro ctest

exit status:
  COMMAND's own. That of a rejected program is 126."""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments[:1] == ["--dev"]:
        return ending.guarded(NAME, lambda: _develop(arguments[1:]), failure=FAILED)
    return ending.guarded(NAME, lambda: _run(*command.split_arguments(argv)), failure=FAILED)


def build_parser() -> argparse.ArgumentParser:
    parser = command.new_parser(
        NAME,
        "%(prog)s [options] FILE... [-- ARGS...]\n       %(prog)s --dev [options] COMMAND...",
        "Compile C or C++ for the sandbox, verify it, sign it with a throwaway key, and run it.",
        _EPILOG,
    )
    parser.add_argument("--profile", choices=sorted(policy.PROFILES.values()), help="default: gs")
    command.add_colour_option(parser)
    parser.add_argument(
        "--dev",
        action="store_true",
        help="run a build or its tests, whose own programs then simply run; see --dev --help",
    )
    for flag, (name, text) in _FILES.items():
        text = f"print the path of {text} for occlum-cc, and exit"
        parser.add_argument(flag, dest="file", action="store_const", const=name, help=text)
    parser.add_argument(
        "--print-binfmt",
        action="store_true",
        help="print a line for /etc/binfmt.d, with which a program that is started directly says"
        " how to run it, and exit",
    )
    _add_loader_options(parser)
    return parser


def _add_loader_options(parser: argparse.ArgumentParser, but: Sequence[str] = ()) -> None:
    loader = parser.add_argument_group("passed to occlum-load")
    for flag, (metavar, text) in _LOADER_OPTIONS.items():
        if flag not in but:
            loader.add_argument(flag, dest=flag, action="append", metavar=metavar, help=text)
    for flag, text in _LOADER_FLAGS.items():
        loader.add_argument(flag, dest=flag, action="store_true", help=text)


def _loader_options(given: dict[str, Any]) -> list[str]:
    pairs = [(flag, value) for flag in _LOADER_OPTIONS for value in given.get(flag) or ()]
    return [flag for flag in _LOADER_FLAGS if given[flag]] + [w for pair in pairs for w in pair]


def _develop(arguments: list[str]) -> int:
    from occlum_verify.cli.dev import _session

    parser = command.new_parser(
        NAME,
        "%(prog)s --dev [options] COMMAND [ARGS...]",
        "Run COMMAND. Each program for the sandbox that it starts is verified, signed with a\n"
        "throwaway key, and run confined.",
        _DEV_EPILOG,
    )
    _add_loader_options(parser, but=("--env", "--shuffle"))
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    given = vars(parser.parse_args(arguments))
    words = given["words"][given["words"][:1] == ["--"] :]
    if not words:
        raise Failed(f"name a command, as in: {NAME} --dev make check")
    folders, emulator = given.pop("--dir") or [], "".join(_emulator("mpx")[:1])
    _session.become(words, _find_loader(), emulator, folders, _loader_options(given))


def _run(arguments: list[str], for_the_program: list[str]) -> int:
    args, inputs = build_parser().parse_known_args(arguments)
    if args.dev:
        raise Failed("--dev must be the first argument")
    if args.file:
        print(_HERE / args.file)
        return 0
    if args.print_binfmt:
        from occlum_verify.cli.dev import _session

        print(_session.binfmt_line(_find_loader()))
        return 0
    if not all(interval[:1].isdigit() for interval in vars(args)["--shuffle"] or ()):
        raise Failed("--shuffle needs an interval, like --shuffle 50ms")
    if not inputs:
        raise Failed(f"no input: name a C file (see {NAME} --help)")
    loader, options = _find_loader(), _loader_options(vars(args))

    with tempfile.TemporaryDirectory(prefix="occlum-run-") as directory:
        name = next((Path(each).stem for each in inputs if os.path.isfile(each)), "a") + ".elf"
        program, trust = Path(directory, name), Path(directory, "throwaway.pub")
        if len(inputs) == 1 and _is_program(inputs[0]):
            name = built = inputs[0]
        else:
            inputs += ["--shuffle"] * bool(vars(args)["--shuffle"])
            built = _compile(inputs, args.profile, program)
        approver = _Approver(args, trust)
        if not (profile := approver.approve(built, name, program)):
            return REJECTED
        start = [*_emulator(profile), loader]
        if _modules.Dynamic(program.read_bytes()).loads_modules:
            from occlum_verify.cli.dev import _session

            signed = Path(directory, "modules")
            if not approver.approve_modules(built, program, _modules.folders_of(inputs), signed):
                return REJECTED
            options += ["--dir", f"{signed}:{_MODULES}:ro"] * signed.exists()
            start = _session.signing_loader(loader, approver.signer)
        return _supervise([*start, "--trust", str(trust), *options, str(program), *for_the_program])


def _find(command: str) -> str | None:
    """Prefers this installation's own commands, whose directory may not be on PATH."""
    return shutil.which(command, path=sysconfig.get_path("scripts")) or shutil.which(command)


def _find_loader() -> str:
    if chosen := os.environ.get("OCCLUM_LOAD"):
        if found := shutil.which(chosen):
            return found
        raise Failed(f"$OCCLUM_LOAD names {chosen}, which is not an executable")
    built = _HERE.parent / "enclave-loader" / "build" / "occlum-load"
    if found := _find("occlum-load") or shutil.which(built):
        return str(found)
    raise Failed(
        "cannot find occlum-load: run `make -C enclave-loader` in a checkout of occlum-verify (it"
        " needs libsodium-dev), then put enclave-loader/build on PATH or set $OCCLUM_LOAD"
    )


def _is_program(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as stream:
        head = stream.read(18)
    return head.startswith(b"\x7fELF") and head[16:] != b"\x01\x00"  # not ET_REL


def _compile(inputs: list[str], profile: str | None, output: Path) -> str:
    is_cxx = any(each.endswith(_CXX) and not each.startswith("-") for each in inputs)
    compiler = _find("occlum-c++" if is_cxx else "occlum-cc")
    if compiler is None:
        raise Failed(
            "cannot find occlum-cc: in occlum-verify's source directory, run pip install '.[cc]'"
        )
    flags = ["-O2", "-g", *([f"--profile={profile}"] if profile else [])]
    command = [compiler, *flags, *inputs, "-o", str(output)]
    if _supervise(command, stdin=subprocess.DEVNULL) != 0 or not output.exists():
        raise Failed("occlum-cc built no program")
    return str(output)


class _Approver:
    """Verifies files, and signs copies of them with one throwaway key, which `trust` names."""

    def __init__(self, args: argparse.Namespace, trust: Path) -> None:
        from occlum_verify import signing

        self._args = args
        self.signer = signing.generate_signer()
        trust.write_bytes(signing.public_pem(self.signer.public_key))

    def approve(self, path: str, name: str, copy: Path) -> str | None:
        """The file's profile, if it is approved."""
        from occlum_verify import reports, signing, verifier
        from occlum_verify.cli import _files
        from occlum_verify.verifier import Report

        data, args = _files.read_input(path), self._args
        answer = run_job(lambda: verifier.verify(data, require_profile=args.profile).to_dict())
        report = Report.from_dict(answer)
        if not report.approved:
            style = reports.Style(
                colour=command.wants_colour(args.color, sys.stderr), quote_source=True
            )
            sys.stderr.write(reports.render_text([reports.Result(path=name, report=report)], style))
            return None
        copy.write_bytes(signing.attach(data, signing.sign_approved(data, report, self.signer)))
        return report.profile

    def approve_modules(self, path: str, copy: Path, folders: list[str], signed: Path) -> bool:
        """Puts in `signed` those that the file needs, and theirs. False if one is rejected."""
        work = [(path, copy)]
        for path, copy in work:
            for name, found in _modules.Dynamic(copy.read_bytes()).needed(path, folders):
                if not (signed / name).exists():
                    signed.mkdir(exist_ok=True)
                    if not self.approve(found, found, signed / name):
                        return False
                    work.append((found, signed / name))
        return True


def _emulator(profile: str) -> list[str]:
    """What an mpx program needs on a CPU without MPX. With no qemu, the loader says why not."""
    if profile != "mpx" or "mpx" in Path("/proc/cpuinfo").read_text().split():
        return []
    qemu = shutil.which("qemu-x86_64")
    return [qemu, "-cpu", "max"] if qemu else []


def _supervise(command: list[str], stdin: int | None = None) -> int:
    """Runs a command to its end, so that the temporary files are removed whatever stops it."""
    stops, parent, prctl = (*STOPS, signal.SIGQUIT), os.getpid(), ctypes.CDLL(None).prctl
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, stops)  # until they can be forwarded

    def in_child() -> None:
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(FAILED)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    with ExitStack() as undo:
        try:
            process = subprocess.Popen(command, stdin=stdin, preexec_fn=in_child)
            for number in stops:
                before = signal.signal(number, lambda received, _: process.send_signal(received))
                undo.callback(signal.signal, number, before)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        status = process.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
