"""One small Unix system, /bin and /work, as a sandbox and as its twin on Linux.

    with Twin("gs2", "dash") as twin:
        twin.run(twin.folder(), "sh", "-c", "echo hello")

Others' test suites set clocks and signal every process that they may. So on Linux a command has
namespaces of its own, and on neither side is it run by root.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.loader.real import unix
from tests.support import loader

_NOBODY = 65534


class Twin:
    def __init__(self, target, *programs) -> None:
        self.target = target
        self.scratch = Path(tempfile.mkdtemp(prefix="occlum-twin-"))
        self.scratch.chmod(0o755)
        self.bin = unix.install(self.scratch / "bin", target, *programs)
        if target != unix.NATIVE:  # where any user can read them
            self._loader = [shutil.copy(loader.loader(), self.scratch), "--trust"]
            self._loader += [shutil.copy(loader.trust(), self.scratch)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.scratch)

    def folder(self) -> Path:
        """A new, empty one, to be /work."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def add(self, elf, path) -> None:
        """Puts a program of this side at `path`."""
        (shutil.copy if self.target == unix.NATIVE else loader.approve)(elf, path)
        path.chmod(0o755)

    def command(self, work, program, *arguments) -> list:
        """`program` is a name in /bin, or a path from /work."""
        if self.target == unix.NATIVE:
            return [
                *("bwrap", "--unshare-all", "--die-with-parent", "--clearenv"),
                *("--setenv", "PATH", "/bin", "--ro-bind", self.bin, "/bin"),
                *("--bind", work, "/work", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"),
                *("--chdir", "/work", program, *arguments),
            ]
        grants = ["--dir", f"{self.bin}:/bin:ro", "--dir", f"{work}:/work", "--env", "PATH=/bin"]
        path = program if "/" in program else self.bin / program
        return [*self._loader, *grants, path, *arguments]

    def run(self, work, *words, timeout=1800, **how) -> subprocess.CompletedProcess:
        """Its two streams come as one text, unless `how` gives them a file."""
        how = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"} | how
        how |= {"stdin": subprocess.DEVNULL, "start_new_session": True, "umask": 0o022}
        if os.geteuid() == 0:
            how |= {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
            for path in (work, *work.rglob("*")):
                os.lchown(path, _NOBODY, _NOBODY)
        return subprocess.run(self.command(work, *words), cwd=work, timeout=timeout, **how)
