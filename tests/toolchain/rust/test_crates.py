"""Unchanged crates of other people."""

import os
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from occlum_verify.toolchain._cargo import TRIPLE
from tests.support import loader
from tests.support.sources import source
from tests.support.toolchain import approved
from tests.toolchain.rust.crates import HERE, TARGETS, cargo_occlum, program

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ripgrep():
    built = program("ripgrep")
    return loader.sign(approved(built.sandboxed)), built.native


@pytest.mark.parametrize(
    "arguments",
    [
        ["-n", "pthread_mutex_lock"],
        ["-j4", "-i", r"\b[a-z]+_(alloc|free)\w*\("],
        ["-c", "-e", "TODO", "-e", "FIXME", "-e", "XXX", "-e", "hack"],
        ["--sort=path", "-U", "-C2", "--color=always", r"if \(.*\)\n\s+goto", "-tc"],
        ["--mmap", "-o", r"\p{Greek}+|[^\x00-\x7f]+"],
        ["--files", "-g", "!*.tcl"],
        ["-r", "$2 $1", r"(\w+) = (NULL);"],
    ],
    ids=["literal", "threads", "several", "multiline", "unicode", "files", "replace"],
)
def test_ripgrep_finds_what_it_does_natively(ripgrep, arguments):
    signed, native = ripgrep
    tree = source("redis")
    outside = ["--no-ignore-parent", "--no-ignore-global", "--no-ignore-exclude"]
    words = [*outside, "--no-require-git", *arguments, str(tree)]
    wanted = subprocess.run([native, *words], capture_output=True, check=True).stdout
    found = loader.run(signed, *words, options=["--dir", f"{tree}:ro"])
    assert (found.returncode, found.stderr) == (0, b"")
    order = list if "--sort=path" in arguments else sorted
    assert order(found.stdout.splitlines()) == order(wanted.splitlines())
    assert len(wanted.splitlines()) > 10


def test_pulldown_cmark_writes_what_it_does_natively():
    built = program("pulldown-cmark")
    text = b"\n".join(page.read_bytes() for page in sorted(loader.ROOT.glob("docs/*.md")))
    wanted = subprocess.run([built.native, "-T"], input=text, capture_output=True).stdout
    assert b"<table>" in wanted
    assert loader.run(loader.sign(approved(built.sandboxed)), "-T", input=text).stdout == wanted


def test_tokio_echoes(tmp_path):
    folder = shutil.copytree(HERE / "echo", tmp_path / "echo")
    cargo_occlum(folder, "build", f"--target-dir={TARGETS}/echo")
    signed = loader.sign(approved(TARGETS / "echo" / TRIPLE / "debug/echo"))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    address = f"{host}:{port}"

    def converse(_):
        with socket.create_connection((host, port), timeout=60) as peer:
            for size in (1, 1000, 30000):
                peer.sendall(sent := os.urandom(size))
                assert peer.makefile("rb").read(size) == sent

    words = loader.command(signed, address, options=["--listen", address])
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline() == "listening\n"
            with socket.create_connection((host, port), timeout=60) as silent:
                with ThreadPoolExecutor(50) as pool:
                    list(pool.map(converse, range(200)))
                assert silent.recv(1) == b""  # a timer has closed it
            server.terminate()
            assert server.stdout.read() == f"echoed {200 * 31001} bytes\n"
            assert server.wait() == 0
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("name", "options", "passed"), [("semver", [], 38), ("bytes", ["--tests"], 981)]
)
def test_a_crates_own_tests_pass(name, options, passed, tmp_path):
    folder = shutil.copytree(source(name), tmp_path / name)
    said = cargo_occlum(folder, "test", "--locked", *options).stdout
    assert sum(map(int, re.findall(r"test result: ok\. (\d+) passed; 0 failed", said))) == passed
