"""Hostile processes against the host, and across profiles. cases/isolation.c has the attacks."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support import loader

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("profile", "sanitized"), [("gs1", False), ("gs2", False), ("gs2", True), ("mpx", False)]
)
def test_the_hosts_memory_is_out_of_reach(sandbox, sanitized):
    loader.loader(sanitized)
    library = loader.SOURCE / ("build/sanitize" if sanitized else "") / "libocclum-loader.a"
    flags = ["-fsanitize=address,undefined"] if sanitized else []
    host = sandbox.folder / "host"
    sources = [f"-I{loader.SOURCE}/include", HERE / "watched_host.c", library]
    subprocess.run(["gcc", *flags, *sources, "-lsodium", "-pthread", "-o", host], check=True)

    emulator = loader.QEMU if sandbox.profile == "mpx" else []
    words = [*emulator, host, sandbox.store, sandbox.bin, sandbox.folder / "work"]
    result = subprocess.run(words, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr  # LeakSanitizer has its say here too
    assert result.stdout.endswith("status 0, 1024 words intact\n"), result.stderr
    assert int(result.stdout.split()[0]) > 1500
    assert "SIGSEGV" in result.stderr


def test_the_sweep_covers_every_call_that_is_served():
    table = "".join(path.read_text() for path in loader.SOURCE.glob("runtime/syscalls/*/calls.def"))
    served = set(re.findall(r"^(?:CALL|SAME)\((\w+)", table, re.MULTILINE))
    sweep = "".join(path.read_text() for path in HERE.glob("cases/sweep*.c"))
    swept = re.findall(r"(?:FAULTS\(|REFUSES\(|== end, )(\w+)", sweep)
    plain = re.findall(r"\w+", " ".join(re.findall(r"^PLAIN\((.*?)\)", sweep, re.M | re.S)))
    assert len(served) > 100
    assert served - {*swept, *plain} == {"set_tid_address"}  # which has lines of its own


@pytest.mark.parametrize(
    ("profile", "victim"),
    [
        ("gs1", "mpx"),
        ("gs2", "mpx"),
        ("mpx", "gs1"),
        ("mpx", "gs2"),
        ("gs1", "gs2"),
        ("gs2", "gs1"),
    ],
)
def test_the_profiles_and_policies_share_a_host_and_stay_apart(sandbox, programs, victim):
    options = ["--dir", f"{programs(victim)[0]}:/other:ro", "--memory", "16M"]
    words = sandbox.command("attack_a_victim", "/other/cases", options=options)
    emulator = loader.QEMU if victim == "mpx" else []
    result = subprocess.run([*emulator, *words], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("profile", ["mpx"])
def test_each_kind_of_program_spawns_each_other(sandbox, programs):
    chain = ["gs1", "gs2", "gs2", "mpx", "gs2", "gs1", "mpx"]
    options = [f"--dir={programs(kind)[0]}:/{kind}:ro" for kind in set(chain)]
    paths = "".join(f"/{kind}/cases," for kind in chain)
    result = sandbox.run("spawn_a_chain", paths, options=options)
    assert (result.returncode, result.stdout) == (0, b"11221211"), result.stderr
