"""Becomes a command, in whose processes each program for the sandbox is verified and confined."""

import os
import shutil
import signal
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from occlum_verify.cli.dev import _grants
from occlum_verify.common.errors import Failed

if TYPE_CHECKING:
    from occlum_verify.signing import Signer

# See enclave-loader/dev/session.h.
_VARIABLE, _VERSION, _SEPARATOR = "OCCLUM_DEV", "1", "\x1f"
_RUNNER, _PRELOAD, _FOLDER, _KEY = 1, 2, 4, 5
_LIBRARY = "libocclum-dev.so"

# The ELF header and the first program header that occlum-cc writes. A dot matches any digit.
_START = (
    "7f454c46020101.................. 03003e00........ ................ 4000000000000000"
    "................ ............3800 ................"
    "0100000005000000 0010000000000000 0000000000000000"
)


def parts(loader: str) -> tuple[str, str]:
    """The runner and the library, which are built and installed with the loader."""
    folder = os.path.dirname(os.path.realpath(loader))
    for place in (folder, os.path.join(os.path.dirname(folder), "lib", "occlum-dev")):
        runner, library = os.path.join(place, "occlum-dev"), os.path.join(place, _LIBRARY)
        if os.path.isfile(runner) and os.path.isfile(library):
            return runner, library
    raise Failed(
        f"occlum-dev and {_LIBRARY} did not come with {loader}: run `make -C enclave-loader` again"
    )


def signing_loader(loader: str, signer: "Signer") -> list[str]:
    """A command like occlum-load, for which a module is verified and signed when it is loaded."""
    from occlum_verify.cli.dev import _server

    command = parts(loader)[0] + "-load"
    if not os.path.isfile(command):
        raise Failed(f"{command} did not come with {loader}: run `make -C enclave-loader` again")
    folder = os.path.realpath(tempfile.mkdtemp(prefix="occlum-dev-"))
    try:
        _server.start(folder, signer)
    except BaseException:
        shutil.rmtree(folder)
        raise
    return [command, folder]


def binfmt_line(loader: str) -> str:
    """Makes Linux start the runner in place of a program from occlum-cc."""
    runner = parts(loader)[0]
    if ":" in runner or "\n" in runner:
        raise Failed(f"binfmt_misc cannot name {runner}: install the loader at a plainer path")
    digits = _START.replace(" ", "")
    pairs = [digits[at : at + 2] for at in range(0, len(digits), 2)]
    magic = "".join("\\x" + pair.replace(".", "0") for pair in pairs)
    mask = "".join("\\x00" if pair == ".." else "\\xff" for pair in pairs)
    return f":occlum:M::{magic}:{mask}:{runner}:P"


def become(
    command: list[str], loader: str, emulator: str, folders: list[str], options: list[str]
) -> NoReturn:
    """`folders` are as for the loader's --dir, and `options` are its others."""
    variables = _first_environment()
    words = variables.get(_VARIABLE, "").split(_SEPARATOR)
    is_open = len(words) > _KEY and words[0] == _VERSION and os.path.isdir(words[_FOLDER])
    if not is_open:  # or else the command joins that session, with its grants
        words, variables["TMPDIR"] = _open(loader, emulator)
    own = [words[_FOLDER], words[_RUNNER], os.path.realpath(words[_PRELOAD])]
    added = [*options, *_grants.added(folders, words[_KEY + 1 :], own)]
    if any(_SEPARATOR in word for word in added):
        raise Failed("a path or an option holds the control character 0x1f")
    others = [each for each in variables.get("LD_PRELOAD", "").split(":") if each]
    variables["LD_PRELOAD"] = ":".join(dict.fromkeys([words[_PRELOAD], *others]))
    variables[_VARIABLE] = _SEPARATOR.join([*words, *added])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execve(words[_RUNNER], [words[_RUNNER], "--start", *command], variables)


def _open(loader: str, emulator: str) -> tuple[list[str], str]:
    """A new session's words, and its folder for temporary files."""
    from occlum_verify.cli.dev import _server
    from occlum_verify.signing import generate_signer

    (runner, library), signer = parts(loader), generate_signer()
    folder = os.path.realpath(tempfile.mkdtemp(prefix="occlum-dev-"))
    try:
        scratch = Path(folder, "tmp")
        grant = _grants.Grant(scratch, scratch).option()
        scratch.mkdir()
        library = _preloadable(library, folder)
        _server.start(folder, signer)
    except BaseException:
        shutil.rmtree(folder)
        raise
    key = signer.public_key.hex()
    return [_VERSION, runner, library, emulator, folder, key, grant], str(scratch)


def _preloadable(library: str, folder: str) -> str:
    """LD_PRELOAD has no way to quote a space or a colon."""
    link = os.path.join(folder, _LIBRARY)
    os.symlink(library, link)
    for path in (library, link):
        if not {" ", ":"} & set(path):
            return path
    raise Failed(f"{library} cannot be preloaded: set TMPDIR to a path with no space or colon")


def _first_environment() -> dict[str, str]:
    """Python may have added LC_CTYPE to its own."""
    with open("/proc/self/environ", "rb") as file:
        entries = [os.fsdecode(each).partition("=") for each in file.read().split(b"\0")]
    return {name: value for name, equals, value in entries if name and equals}
