"""Each sample builds with the command in its header, and gets the verdict stated there."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from occlum_verify.verifier import verify
from tests.support import loader

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.mark.parametrize(
    "source",
    [*sorted(SAMPLES.glob("good/*.s")), *sorted(SAMPLES.glob("malicious/*.s"))],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_sample(source, tmp_path):
    header = dict(re.findall(r"^# (Build|Verdict): +(.*)", source.read_text(), re.MULTILINE))
    program, *arguments = shlex.split(header["Build"])
    shutil.copy(source, tmp_path)
    command = [Path(sys.executable).with_name(program), *arguments]
    build = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (build.returncode, build.stderr) == (0, "")

    report = verify((tmp_path / arguments[-1]).read_bytes())

    rules = " and ".join(sorted({finding.rule for finding in report.findings}))
    assert header["Verdict"] == (f"rejected by {rules}" if rules else "approved")
    assert report.approved == (source.parent.name == "good")


def test_the_hello_sample_runs(tmp_path):
    compiler = Path(sys.executable).with_name("occlum-cc")
    source, program = SAMPLES / "good/hello.s", tmp_path / "hello.elf"
    subprocess.run([compiler, "--no-rewrite", "-nostdlib", source, "-o", program], check=True)
    run = loader.run(loader.sign(program))
    assert (run.returncode, run.stdout) == (0, b"Hello from the sandbox!\n")
