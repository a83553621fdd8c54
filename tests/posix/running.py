"""Runs one test of the suite, on Linux or in the sandbox."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.loader.real.twins import Twin
from tests.loader.real.unix import NATIVE
from tests.posix import build
from tests.support import loader

SECONDS = 120
_VERDICTS = {0: "PASS", 1: "FAIL", 2: "UNRESOLVED", 4: "UNSUPPORTED", 5: "UNTESTED"}


class Result(NamedTuple):
    verdict: str
    output: str = ""


def run(twin: Twin, test: str) -> Result:
    work = twin.folder()
    place = work / "conformance" / Path(test).parent
    place.mkdir(parents=True)
    shutil.copy(build.root() / "conformance" / test, place)
    for name in build.programs(test):
        built, path = build.program(twin.target, name), place / f"{Path(name).stem}.test"
        if not built.stat().st_size:
            return Result("NOT BUILT")
        (shutil.copy if twin.target == NATIVE else loader.sign)(built, path)
        path.chmod(0o755)
    script = f"conformance/{test}"
    words = ["sh", script] if test.endswith(".sh") else [f"{script[:-2]}.test"]
    with tempfile.TemporaryFile() as output:
        try:
            status = twin.run(work, *words, stdout=output, timeout=SECONDS).returncode
            verdict = _VERDICTS.get(status, f"EXIT {status}")
        except subprocess.TimeoutExpired:
            verdict = "HUNG"
        shutil.rmtree(work)
        output.seek(max(0, output.tell() - 2000))
        return Result(verdict, output.read().decode(errors="replace"))
