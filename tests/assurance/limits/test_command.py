"""What occlum-verify does past a limit, and when the verifier dies under it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import elf

GOOD = elf.wrap(elf.LABEL + b"\x50" + elf.UD2)  # push %rax: its effect comes from VEX

# The command, with one function of a native library replaced.
SABOTAGED = """
import ctypes, os, resource, signal, sys
from occlum_verify.cli.verify._main import main
from occlum_verify.disasm import _zydis
from occlum_verify.rangeanalysis import effects
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def broken(*args, **options):
    {failure}
{target} = broken
sys.exit(main())
"""
ZYDIS = "_zydis.decode"
VEX = "effects.FORMS.clear(); from occlum_verify.rangeanalysis.vex import pyvex; pyvex.lift"


def verify_and_sign(directory, target, failure):
    (directory / "a.elf").write_bytes(GOOD)
    make_key = ["openssl", "genpkey", "-algorithm", "ed25519", "-out", directory / "a.key"]
    subprocess.run(make_key, check=True)
    script = SABOTAGED.format(target=target, failure=failure)
    arguments = ["--format", "json", "a.elf", "--sign", "a.key", "-o", "a.signed"]
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def test_the_file_is_signed_when_nothing_breaks(tmp_path):
    assert verify_and_sign(tmp_path, "unused", "pass").returncode == 0
    assert (tmp_path / "a.signed").exists()


@pytest.mark.parametrize(
    ("target", "failure"),
    [
        pytest.param(ZYDIS, "ctypes.string_at(0)", id="segfault"),
        pytest.param(ZYDIS, "os._exit(0)", id="exit-with-status-0"),
        pytest.param(ZYDIS, "raise SystemExit(0)", id="not-an-Exception"),
        pytest.param(ZYDIS, "raise MemoryError", id="out-of-memory"),
        pytest.param(ZYDIS, "os.kill(os.getpid(), signal.SIGXCPU)", id="timeout"),
        pytest.param(VEX, "os.abort()", id="libVEX-aborts"),
        pytest.param(VEX, "raise RuntimeError", id="PyVEX-raises"),
    ],
)
def test_a_crash_is_never_an_approval(tmp_path, target, failure):
    run = verify_and_sign(tmp_path, target, failure)
    assert run.returncode == 2
    assert json.loads(run.stdout)["results"] == []
    assert "a.elf" in run.stderr
    assert "Traceback" not in run.stderr
    assert not (tmp_path / "a.signed").exists()


def test_a_file_past_the_limit_is_refused_without_being_read(tmp_path):
    with (tmp_path / "huge.elf").open("wb") as file:
        file.write(GOOD)
        file.truncate(2**30 + 1)
    command = Path(sys.executable).with_name("occlum-verify")
    in_half_a_gib = 'ulimit -v 524288; exec "$0" --format json huge.elf'
    run = subprocess.run(["sh", "-c", in_half_a_gib, command], cwd=tmp_path, capture_output=True)
    assert run.returncode == 1
    assert json.loads(run.stdout)["results"][0]["findings"][0]["rule"] == "limit-exceeded"
