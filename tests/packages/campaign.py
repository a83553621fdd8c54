"""Builds one package in .cache/, verifies its programs and runs its tests.

A step that has passed is not run again, until the toolchain, the loader or its command changes.
"""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from occlum_verify import verifier
from occlum_verify.toolchain import _cache, _libc
from tests.loader.real import unix
from tests.packages.archives import ARCHIVES
from tests.support import loader, sources

sources.PINS.update(
    {f"package-{name}": ("apt", name, *archive) for name, archive in ARCHIVES.items()}
)

NEEDED = 22  # of the 25
_LIMIT = 3600  # seconds, for a step
_UNSET = ("MAKEFLAGS", "MAKELEVEL", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "OCCLUM_DEV")

# Some tests expect a file's mode to forbid something, which for root it does not.
_AS_A_USER = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]


@dataclass
class Outcome:
    folder: Path
    builds: bool = False
    approved: int = 0  # the number of programs, if each was
    passes: bool = False

    @property
    def is_whole(self):
        return self.builds and self.approved and self.passes


def version(name):
    return re.sub(r"\+dfsg|\.orig.*", "", ARCHIVES[name][0].partition("_")[2])


def attempt(name, recipe, *, again=False):
    """`again` starts from the source, whatever has passed."""
    words = [ARCHIVES[name][2], recipe.configure, recipe.build, _toolchain()]
    folder = sources.CACHE.resolve() / "packages" / f"{name}-{_cache.key(words, [])}"
    outcome, tree = Outcome(folder), folder / "tree"
    if again or not (folder / "configure.passed").exists():
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(sources.source(f"package-{name}"), tree, symlinks=True)
    if not _step(folder, "configure", recipe.configure, recipe):
        return outcome
    outcome.builds = _step(folder, "build", recipe.build, recipe)
    if outcome.builds:
        passes = _step(folder, "test", recipe.test, recipe)
        output = (folder / "test.log").read_text(errors="replace")
        outcome.passes = passes and is_proof(output, recipe)
        if not outcome.passes:
            (folder / "test.passed").unlink(missing_ok=True)
        outcome.approved = approved_programs(tree, recipe.for_the_host)  # the tests build some
    return outcome


@functools.cache
def _toolchain():
    """Stands for all that builds a package or runs its tests."""
    folders = [loader.ROOT / "toolchain" / each for each in ("_driver", "_link", "libc", "libcxx")]
    folders.append(loader.ROOT / "cli")
    files = [path for folder in folders for path in sorted(folder.rglob("*")) if path.is_file()]
    files = [path for path in files if path.suffix != ".pyc"]
    words = [_libc.rewriter_key(), _libc.musl_key(), os.environ.get("OCCLUM_CC_COMPILER", "")]
    return _cache.key(words, [*files, loader.loader().with_name("occlum-dev")])


def is_proof(output, recipe):
    return bool(re.search(recipe.passed, output)) and not re.search(recipe.failed, output)


def _step(folder, name, command, recipe):
    mark, words = folder / f"{name}.passed", ["--dev", *shlex.split(recipe.grants)]
    if recipe.needs_a_shell and name == "test":
        shutil.rmtree(folder / "bin", ignore_errors=True)
        words += ["--dir", f"{unix.install(folder / 'bin', 'gs2', 'busybox')}:/bin:ro"]
    words += ["sh", "-c", command]
    if mark.exists() and mark.read_text() == shlex.join(words):
        return True
    variables = {key: value for key, value in os.environ.items() if key not in _UNSET}
    variables |= {"CC": "occlum-cc", "CXX": "occlum-c++", "OCCLUM_LOAD": str(loader.loader())}
    variables["PATH"] = f"{Path(sys.executable).parent}:{variables['PATH']}"
    if "$ZLIB" in command:
        variables["ZLIB"] = str(sources.source("zlib"))
    with open(folder / f"{name}.log", "w") as log:
        done = subprocess.run(
            ["timeout", "-k10", str(_LIMIT), *_AS_A_USER, "occlum-run", *words],
            cwd=folder / "tree",
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    if done.returncode == 0:
        mark.write_text(shlex.join(words))
    return done.returncode == 0


def approved_programs(tree, for_the_host=""):
    """0 if any is rejected. A build's own probes and its tools for the host do not count."""
    count = 0
    for path in sorted(tree.rglob("*")):
        is_probe = {"CMakeFiles", "meson-private", for_the_host} & set(path.relative_to(tree).parts)
        if is_probe or path.is_symlink() or not path.is_file() or not os.access(path, os.X_OK):
            continue
        data = path.read_bytes()
        if data.startswith(b"\x7fELF"):
            if not verifier.verify(data).approved:
                return 0
            count += 1
    return count
