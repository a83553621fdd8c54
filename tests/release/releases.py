"""The releases that main is held to, each built once from git history into .cache/releases/.

A release and main are both a `Version`: installed commands, a Python, and a loader's prefix.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

RELEASES = {
    "0.1.0": "e27eeae6284517e01359cf997b506e7e415cbf9c",
    "0.1.0-acfbc23": "acfbc23c5ea8b0718d3a0e0788fdcef3deb4ffa0",
}

FIRST, *_, LATEST = RELEASES

ROOT = Path(__file__).resolve().parents[2]
CACHE = (ROOT / ".cache/releases").resolve()  # checkouts may share it through a link
PATIENCE = 900


@dataclass(frozen=True)
class Version:
    name: str
    source: Path
    bin: Path  # python and the Python commands
    prefix: Path  # where the loader, its library and its headers are installed

    def environment(self, **more):
        """No setting of the caller's reaches a command, and no command of another version."""
        unwanted = ("OCCLUM_", "PYTHONPATH", "MAKE", "GITHUB_")
        kept = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}
        others = [p for p in os.get_exec_path() if not Path(p, "occlum-verify").exists()]
        path = os.pathsep.join(map(str, [self.prefix / "bin", self.bin, *others]))
        mine = {"PATH": path, "PKG_CONFIG_PATH": self.prefix / "lib/pkgconfig"}
        return kept | {name: str(value) for name, value in (mine | more).items()}

    def run(self, *words, status=0, env=None, **options):
        """Runs a command, and checks its exit status unless `status` is None."""
        words = [str(word) for word in words]
        done = subprocess.run(
            words,
            env=self.environment(**env or {}),
            capture_output=True,
            errors="replace",
            **{"input": "", "timeout": PATIENCE, **options},
        )
        assert status in (None, done.returncode), (
            f"{self.name}: `{' '.join(words)}` exited with {done.returncode}, not {status}\n"
            f"{done.stdout[-3000:]}{done.stderr[-3000:]}"
        )
        return done

    def loader(self, profile):
        """The words that start occlum-load. The emulator's cost grows with a region's size."""
        command = self.prefix / "bin/occlum-load"
        if profile == "mpx":
            return ["qemu-x86_64", "-cpu", "max", command, "--memory=64M"]
        return [command]


def main(prefix):
    """The working tree, as `make build` installed it."""
    version = Version("main", ROOT, Path(sys.executable).parent, prefix)
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "main.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        version.run("make", "-C", ROOT / "enclave-loader", "install", f"PREFIX={prefix}")
    return version


def built(name, commit=None):
    commit = commit or RELEASES[name]
    folder = CACHE / name
    version = Version(name, folder / "source", folder / "venv/bin", folder / "prefix")
    # A venv cannot be moved, so it is built in place and counts once the stamp is there.
    stamp, wanted = folder / "built", f"{commit}\n{folder}\n{sys.version}\n"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            stamp.unlink(missing_ok=True)
            if folder.exists():
                shutil.rmtree(folder)
            _build(version, commit, lock)
            stamp.write_text(wanted)
    return version


def _build(version, commit, lock):
    def run(*words, **options):
        # A step that outlives an interrupted run keeps the lock.
        version.run(*words, pass_fds=[lock.fileno()], timeout=None, **options)

    if version.run("git", "-C", ROOT, "cat-file", "-e", commit, status=None).returncode:
        raise LookupError(
            f"release {version.name} is commit {commit}, which this checkout lacks. "
            "In a shallow clone, run `git fetch --unshallow`."
        )
    source, venv = version.source, version.bin.parent
    archive = source.with_suffix(".tar")
    source.mkdir(parents=True)
    run("git", "-C", ROOT, "archive", "--output", archive, commit)
    run("tar", "-xf", archive, "-C", source)
    archive.unlink()
    run(sys.executable, "-m", "venv", venv)
    pins = {"PIP_CONSTRAINT": "constraints.txt"}
    run("pip", "install", "--no-compile", ".[cc,serve,angr]", cwd=source, env=pins)
    run("make", "-C", source / "enclave-loader", "install", f"PREFIX={version.prefix}")


if __name__ == "__main__":
    for release in RELEASES:
        print(f"Release {release} is built once, into {CACHE / release}", flush=True)
        try:
            built(release)
        except (LookupError, AssertionError) as error:
            sys.exit(str(error))
