"""The installed commands, and tools from npm that are fetched into .cache/ on first use."""

import fcntl
import os
import subprocess
import sysconfig
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = Path(sysconfig.get_path("scripts"))


def environment(*, loader=False, **variables):
    """One in which the project's commands are on PATH, occlum-load too if it is asked for."""
    path = [str(SCRIPTS), os.environ["PATH"]]
    if loader:
        from tests.support import loader as built

        path.insert(0, str(built.loader().parent))
    kept = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    return {**kept, "PATH": os.pathsep.join(path), **variables}


def run(*command, env=None, **options):
    options = {"capture_output": True, "text": True, "timeout": 1200, **options}
    return subprocess.run(command, env=env or environment(), **options)


def npm_files(package, *names):
    """The directory that holds these files of a package. Nothing in the package is run."""
    directory = ROOT / ".cache" / "npm" / package.lstrip("@").replace("/", "-")
    directory.mkdir(parents=True, exist_ok=True)
    with open(directory / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not all((directory / name).exists() for name in names):
            with tempfile.TemporaryDirectory(dir=directory) as scratch:
                subprocess.run(["npm", "pack", "--silent", package], cwd=scratch, check=True)
                [archive] = Path(scratch).glob("*.tgz")
                with tarfile.open(archive) as contents:
                    for name in names:
                        part = Path(scratch, name)
                        part.write_bytes(contents.extractfile(f"package/{name}").read())
                        part.replace(directory / name)
    return directory
