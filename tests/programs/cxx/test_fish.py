"""fish passes its own checks as it does on Linux."""

import importlib.util
import os
import shutil
import subprocess
import types

import pytest

from tests.loader.real.twins import Twin
from tests.programs.cxx import fish, running, trees
from tests.support import sources

pytestmark = pytest.mark.slow

# What its test_env.sh and test.fish set.
SETTINGS = """
export HOME=/tmp/home TMPDIR=/tmp/home/temp XDG_CONFIG_HOME=/work/config XDG_DATA_HOME=/work/data
export LANG=C LC_CTYPE=en_US.UTF-8 TERM=xterm TERMINFO=/work/terminfo FISH_UNIT_TESTS_RUNNING=1
mkdir -p $TMPDIR; cd /work/tests
"""
LEFT_OUT = ("check-all-fish-files", "check-completions")  # these start fish a thousand times
# These start `kill` to end another process. A forked one may do so, and a spawned one may not.
FORKING = ("job-ids", "signal")


def results(target, pattern="*") -> dict[str, str]:
    """What is wrong in each check. littlecheck judges outside, and its commands run inside."""
    root = sources.source("fish")
    spec = importlib.util.spec_from_file_location("check", root / "build_tools/littlecheck.py")
    littlecheck = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(littlecheck)
    programs, found = {name: f"/bin/{name}" for name in fish.PROGRAMS}, {}
    with Twin(target) as twin:
        running.install_fish(twin.bin, target, *fish.PROGRAMS)
        work = twin.folder()
        shutil.copytree(root / "share", work / "share/fish")
        shutil.copytree(root / "tests", work / "tests", symlinks=True)
        shutil.copytree("/lib/terminfo", work / "terminfo")

        def runproc(command):
            how = {"stderr": subprocess.PIPE, "errors": None, "timeout": 300}
            forks = "export fish_use_posix_spawn=0\n" if path.stem in FORKING else ""
            done = twin.run(work, "sh", "-c", SETTINGS + forks + command, **how)
            streams = done.stdout, done.stderr
            return types.SimpleNamespace(returncode=done.returncode, communicate=lambda: streams)

        littlecheck.runproc, littlecheck.find_command = runproc, lambda name: name
        for path in sorted(root.glob(f"tests/checks/{pattern}.fish")):
            if path.stem in LEFT_OUT:
                continue
            for name in ("config", "data"):
                shutil.rmtree(work / name, ignore_errors=True)
            shutil.copytree(root / "tests/test_functions", work / "config/fish/functions")
            name, failures = os.path.relpath(path, root / "tests"), []
            with path.open(encoding="utf-8") as file:
                names = programs | {"%": "%", "s": name}
                config = littlecheck.Config()
                result = littlecheck.check_file(file, name, names, config, failures.append)
            wrong = "".join(each.message() for each in failures)
            found[path.stem] = "skipped" if result is littlecheck.SKIP else wrong
    return found


def test_fish_passes_its_own_checks_as_on_linux():
    linux, sandbox = map(results, trees.SIDES)
    expected = [name for name, wrong in linux.items() if not wrong]
    failed = {name for name in expected if sandbox[name]}
    print(*(sandbox[name] for name in failed), sep="\n")
    print(f"{len(expected)} of {len(linux)} pass on Linux, and {len(failed)} of those fail here")
    assert len(expected) >= 100
    assert failed == set()
