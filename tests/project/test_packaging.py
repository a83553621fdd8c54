"""What `pip install` gives works outside the checkout, on every supported Python."""

import glob
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.project.sources import ROOT, installed_files
from tests.support import elf

pytestmark = pytest.mark.slow


def run(*words, cwd=None):
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def python(version):
    name = f"python{version}"
    for path in [shutil.which(name), *glob.glob(f"{Path.home()}/.pyenv/versions/*/bin/{name}")]:
        if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0:
            return path
    pytest.fail(f"{name} is not installed")


def check_verifier(venv, folder):
    (folder / "good.elf").write_bytes(elf.build("confine rcx,ecx; mov 8(%rcx),%rax", "gs"))
    (folder / "bad.elf").write_bytes(elf.build("mov 8(%rcx),%rax", "gs"))
    command = [venv / "bin/occlum-verify", "--format", "json", "good.elf", "bad.elf"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    good, bad = json.loads(done.stdout)["results"]
    assert (done.returncode, good["verdict"]) == (1, "approved")
    assert [(f["rule"], bool(f["hint"])) for f in bad["findings"]] == [("unproven-access", True)]
    page = run(venv / "bin/occlum-inspect", "bad.elf", "--html", "-", cwd=folder)
    assert "unproven-access" in page and "<svg" in page
    probe = (
        "import sys; from occlum_verify.verifier import verify;"
        "assert verify(open('good.elf', 'rb').read()) and 'pyvex' not in sys.modules;"
        "print(sys.modules['occlum_verify.rangeanalysis.fixpoint'].__file__)"
    )
    compiled = Path(run(venv / "bin/python", "-c", probe, cwd=folder).strip())
    assert compiled.is_relative_to(venv) and compiled.suffix == ".so"
    for name in ("verify", "key", "inspect", "run", "cc", "serve"):
        assert f"occlum-{name}" in run(venv / f"bin/occlum-{name}", "--version", cwd=folder)


@pytest.mark.parametrize("version", ["3.12", "3.13"])
def test_install_from_the_git_url(version, tmp_path):
    venv = tmp_path / "venv"
    run(python(version), "-m", "venv", venv)
    run(venv / "bin/pip", "install", f"git+file://{ROOT}", cwd=tmp_path)
    check_verifier(venv, tmp_path)


def test_install_a_wheel_built_from_the_sdist(tmp_path):
    run("git", "clone", ROOT, tmp_path / "clone")
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", tmp_path / "clone")
    shutil.rmtree(tmp_path / "clone")
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = set(archive.namelist())
    assert {f"occlum_verify/{file}" for file in installed_files()} - held == set()
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in held)
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", f"{wheel}[cc]", cwd=tmp_path)
    check_verifier(venv, tmp_path)
    run(venv / "bin/occlum-cc", "-O2", ROOT / "samples/hello.c", "-o", "hello.elf", cwd=tmp_path)
    assert "approved" in run(venv / "bin/occlum-verify", "hello.elf", cwd=tmp_path)
    (tmp_path / "bad.s").write_text(".globl _start\n_start: .quad 0x1b841f0f\nsyscall\n")
    flags = ["-g", "--no-rewrite", "-nostdlib"]
    run(venv / "bin/occlum-cc", *flags, "bad.s", "-o", "bad.elf", cwd=tmp_path)
    assert "bad.s:3" in run(venv / "bin/occlum-inspect", "bad.elf", "--html", "-", cwd=tmp_path)
