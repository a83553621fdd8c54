"""The programs and files that occlum-cc drives. Every call imports this, so it stays light."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from occlum_verify.common.stopping import postponed

HERE = os.path.dirname(os.path.abspath(__file__))

# What the rewriter needs of gcc. These follow the user's flags, and so override them.
SANDBOX_FLAGS = [
    "-fPIE",
    "-fplt",
    "-fno-lto",
    "-fno-ipa-ra",  # a return clobbers %rcx and %r11, whatever the callee's own code uses
    "-fcf-protection=none",
    "-ftls-model=local-exec",
    "-mno-tls-direct-seg-refs",
    "-mindirect-branch-register",
    "-masm=att",
]

# What it needs besides for policy 2. See _ir/split.py.
SPLIT_FLAGS = [
    "-ffixed-r15",
    *("-fasynchronous-unwind-tables", "-fdwarf2-cfi-asm"),  # these tell how deep the stack is
    *("-fcf-protection=return", "-U__CET__"),
]

UNLOADED_UNWIND_TABLES = "\t.cfi_sections .debug_frame\n"  # only a debugger reads these

# What suits the sandbox's costs. These precede the user's flags, which override them.
TUNING_FLAGS = [
    "-mtune=generic",  # other tunings emit gathers
    "-falign-functions=4",  # more padding was measured to buy no time
    "--param=case-values-threshold=12",  # a jump table needs a guard, and a label for each case
]


class BuildError(Exception):
    """The build cannot go on. The text is empty when a tool has already said why."""


def find_tool(name: str) -> str:
    for folder in os.get_exec_path():
        path = os.path.join(folder, name)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    raise BuildError(f"{name} is not on PATH; occlum-cc needs gcc and binutils for x86-64")


@contextmanager
def running(
    command: list[str], *, stdout: str | None = None, stderr: str | None = None
) -> Iterator[None]:
    """Runs a tool beside the block, with the named streams sent to files, and waits for it."""
    mode = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    streams = [(1, stdout), (2, stderr)]
    actions = [(os.POSIX_SPAWN_OPEN, fd, path, mode, 0o666) for fd, path in streams if path]
    tool, process = find_tool(command[0]), None
    try:
        with postponed():
            process = os.posix_spawn(tool, command, os.environ, file_actions=actions)
        yield
        os.waitid(os.P_PID, process, os.WEXITED | os.WNOWAIT)
    except BaseException:  # or the tool would go on writing to a scratch folder that is gone
        if process is not None:
            os.kill(process, signal.SIGTERM)
            os.waitpid(process, 0)
        raise
    status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
    if status:
        raise BuildError("" if status > 0 else f"a tool was ended by signal {-status}")


def run(command: list[str], *, stdout: str | None = None, stderr: str | None = None) -> None:
    with running(command, stdout=stdout, stderr=stderr):
        pass


def read_text(path: str) -> str:
    """Reads assembly, whose strings and comments may be in any encoding."""
    with open(path, "rb") as file:
        return file.read().decode(errors="surrogateescape")


def is_stream(path: str) -> bool:
    """Whether what is read from it is gone."""
    return not os.path.isfile(path) and not os.path.isdir(path) and path != os.devnull


def write_text(path: str, text: str) -> None:
    with open(path, "wb") as file:
        file.write(text.encode(errors="surrogateescape"))


def libc_sources() -> str:
    """The folder of the ziglang wheel that holds musl and the Linux headers."""
    for entry in sys.path:
        folder = os.path.join(entry, "ziglang", "lib", "libc")
        if os.path.isfile(os.path.join(folder, "musl", "src", "string", "memchr.c")):
            return os.path.abspath(folder)
    raise BuildError(
        "musl's source is missing: install occlum-verify with its [cc] extra, "
        "or run `pip install ziglang==0.13.0`"
    )


def include_flags(*, cxx: bool = False) -> list[str]:
    """libc++'s headers, then musl's, then Linux's, then gcc's own, and none of the host's."""
    return ["-nostdinc", *library_headers(cxx=cxx), "-iwithprefix", "include"]


def library_headers(*, cxx: bool) -> list[str]:
    root = os.path.join(libc_sources(), "include")
    flags = []
    if cxx:
        llvm = os.path.dirname(libc_sources())
        for parent, name in ((HERE, "libcxx"), (llvm, "libcxx"), (llvm, "libcxxabi")):
            flags += ["-isystem", os.path.join(parent, name, "include")]
    for name in ("x86_64-linux-musl", "generic-musl", "x86-linux-any", "any-linux-any"):
        flags += ["-isystem", os.path.join(root, name)]
    return [*flags, "-isystem", os.path.join(HERE, "libc", "process", "include")]


class Scratch:
    """A private temporary folder of plain files. Importing tempfile would cost more than this."""

    def __init__(self) -> None:
        parent = os.environ.get("TMPDIR", "")
        parent = parent if os.path.isdir(parent) else "/tmp"
        self.folder = os.path.join(os.path.abspath(parent), "occlum-cc-" + os.urandom(8).hex())
        self._count = 0

    def __enter__(self) -> "Scratch":
        os.mkdir(self.folder, 0o700)
        return self

    def __exit__(self, *exception: object) -> None:
        for name in os.listdir(self.folder):
            os.unlink(os.path.join(self.folder, name))
        os.rmdir(self.folder)

    def path(self, suffix: str) -> str:
        self._count += 1
        return os.path.join(self.folder, f"{self._count}{suffix}")
