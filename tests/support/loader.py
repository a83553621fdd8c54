"""Runs programs under occlum-load: builds it, signs with a throwaway key, and adds qemu for mpx.

result = run(sign(elf), "argument", options=["--dir", folder], input=b"text")
"""

import fcntl
import functools
import os
import struct
import subprocess
import tempfile
from pathlib import Path

from occlum_verify import signing
from occlum_verify.verifier import Report

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "enclave-loader"
QEMU = ["qemu-x86_64", "-cpu", "max"]
PROFILES = ["gs", "mpx"]


def make(*targets):
    """Run the loader's Makefile, one process at a time."""
    (SOURCE / "build").mkdir(exist_ok=True)
    environment = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MAKELEVEL")}
    with open(SOURCE / "build/lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = subprocess.run(
            ["make", "-s", f"-j{os.cpu_count()}", "-C", SOURCE, *targets],
            capture_output=True,
            text=True,
            env=environment,
        )
    assert done.returncode == 0, done.stdout + done.stderr


@functools.cache
def loader(sanitized=False):
    make("sanitize" if sanitized else "all")
    return SOURCE / ("build/sanitize" if sanitized else "build") / "occlum-load"


@functools.cache
def signer():
    return signing.generate_signer()


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="occlum-loader-")


@functools.cache
def trust():
    """The public half of the key that `sign` uses."""
    path = Path(_scratch().name, "test.pub")
    path.write_bytes(signing.public_pem(signer().public_key))
    return path


def _claim(data):
    """An approval of the policy that the file's note names."""
    mpx, split = (b"Occlum\0\0" + struct.pack("<II", *note) in data for note in [(1, 1), (2, 2)])
    return Report(profile="mpx" if mpx else "gs", findings=(), policy_version=2 if split else 1)


def sign(elf, out=None, *, key=None):
    """Sign a file or its bytes WITHOUT verifying them. Returns the path of the signed file."""
    data = elf if isinstance(elf, bytes) else Path(elf).read_bytes()
    if out is None:
        name = "program" if isinstance(elf, bytes) else Path(elf).stem
        out = Path(tempfile.mkdtemp(dir=_scratch().name), f"{name}.signed")
    block = signing.sign_approved(data, _claim(data), key or signer())
    Path(out).write_bytes(signing.attach(data, block))
    return Path(out)


def approve(elf, out=None, *, key=None):
    """As `sign`, for a program that the verifier must approve first."""
    from occlum_verify.verifier import verify

    report = verify(elf if isinstance(elf, bytes) else Path(elf).read_bytes())
    assert report.approved, report.findings[:5]
    return sign(elf, out, key=key)


def command(signed, *args, options=(), store=None, sanitized=False):
    emulator = QEMU if _claim(Path(signed).read_bytes()).profile == "mpx" else []
    words = [*emulator, loader(sanitized), "--trust", store or trust(), *options, signed, *args]
    return [str(word) for word in words]


def run(signed, *args, options=(), store=None, sanitized=False, input=b"", timeout=600, **popen):
    """Returns the CompletedProcess, with its output as bytes."""
    words = command(signed, *args, options=options, store=store, sanitized=sanitized)
    return subprocess.run(words, input=input, capture_output=True, timeout=timeout, **popen)
