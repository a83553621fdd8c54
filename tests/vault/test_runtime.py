"""Duty 16, from inside a program (cases.c) and from the host."""

import re
import signal
import struct
from pathlib import Path

import pytest

from occlum_verify import signing
from tests.core import binding
from tests.loader import test_split_stack as split
from tests.loader.test_split_stack import AREA, EXIT, FIND_GATE, WRITE, call
from tests.support import elf, loader, toolchain

SOURCE = Path(__file__).with_name("cases.c")
CASES = re.findall(r"^CASE\((\w+)", SOURCE.read_text(), re.MULTILINE)
FATAL = {
    "edits_the_pointer_inside_the_guard": b"edited its context to resume at what is not a label",
    "resumes_the_guard_in_a_fork": b"forked in a signal handler",
    "uses_a_plain_pointer": b"(in the vault, which needs its accessors)",
}
SA_ALLOC, ENOSYS, NO_AREA = 1030, 38, 1 << 63
TELL = "\nmov %gs:0x10000,%rax; mov %rax,data(%rip); mov %gs:0x10010,%rax; mov %rax,data+8(%rip)"
TELL += call(WRITE, 1, "data", 16)


@pytest.fixture(scope="module")
def run_case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vault")
    (folder / "names.h").write_text("".join(f"RUN({name})\n" for name in [*CASES, *FATAL]))
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-Wno-clobbered", f"-I{folder}"]
    built = toolchain.compile_files([SOURCE], folder / "cases", "gs", flags)
    loader.approve(built, built)
    options = ["--memory=16M", "--total-memory=24M", f"--dir={folder}:ro"]
    return lambda name, **how: loader.run(built, name, options=options, **how)


@pytest.mark.parametrize("sanitized", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_case(run_case, name, sanitized):
    result = run_case(name, sanitized=sanitized)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("name", FATAL)
def test_what_ends_the_program(run_case, name):
    result = run_case(name)
    assert result.returncode == 128 + signal.SIGSEGV
    assert FATAL[name] in result.stderr


def test_a_host_that_does_not_ask_for_vaults_refuses_the_program():
    trust = binding.Trust(signing.public_pem(loader.signer().public_key))
    plain, asking = (loader.approve(elf.build("nop", n)).read_bytes() for n in ("gs2", "vault"))
    sets = (None, binding.BOTH, binding.VAULT, binding.POLICY_2 | binding.VAULT)
    assert [trust.check(asking, policies=each)[0] for each in sets] == ["policy"] * 3 + ["ok"]
    assert [trust.check(plain, policies=each)[0] for each in sets] == ["policy", "ok"] * 2


def test_a_program_that_does_not_ask_has_no_vault():
    snippet = FIND_GATE + TELL + call(SA_ALLOC, 0, 4096, 0) + split.EXIT_WITH_ERRNO
    result = loader.run(loader.approve(elf.build(snippet, "gs2")))
    assert (result.returncode, split.words(result.stdout)[1]) == (ENOSYS, NO_AREA)


def test_the_vault_is_aligned_guarded_apart_and_shared_only_with_a_read_only_alias(monkeypatch):
    wrap = elf.wrap
    monkeypatch.setattr(elf, "wrap", lambda code, _: wrap(code, "vault"))
    blocks = "".join(
        f"{call(SA_ALLOC, 0, 4096, alias)}mov %rax,data+{16 + 8 * alias}(%rip)" for alias in (0, 1)
    )
    with split.Running(blocks + TELL + call(WRITE, 1, "data+16", 16) + split.WAIT) as running:
        base, vault, hidden, shown = split.words(
            b"".join(map(running.process.stdout.read, [16] * 2))
        )
        running.hear()
        area = running.mappings(vault - 4096, vault + AREA + 4096)
        assert vault % AREA == 0
        assert min(abs(vault - base), abs(vault - running.control)) >= 2 * AREA
        assert area[0][0] <= vault - 4096 and area[-1][1] >= vault + AREA + 4096
        assert [each[1] for each in area[:-1]] == [each[0] for each in area[1:]]
        assert [each for each in area if each[2] != "---p"] == [
            (vault + shown, vault + shown + 4096, "rw-s"),
            (vault + hidden, vault + hidden + 4096, "rw-p"),
        ]
        rights = [
            running.mappings(base + at, base + at + 1)[0][2] for at in (hidden, shown, 0x10010)
        ]
        assert rights == ["---p", "r--s", "r--p"]


def test_a_reused_window_has_no_vault_or_an_empty_one(tmp_path):
    """Each child with a vault ends with 1 if it finds a mark in a block, and then leaves one."""
    mark = call(SA_ALLOC, 0, 4096, 0) + "mov %rax,%rdx; vault rdx,edx; mov (%rdx),%r12"
    mark += "; vault rax,eax; movq $1,(%rax); test %r12,%r12; jnz trap"
    loader.approve(elf.build(FIND_GATE + mark + TELL + call(EXIT, 0), "vault"), tmp_path / "v")
    loader.approve(elf.build(FIND_GATE + TELL + call(EXIT, 0), "gs2"), tmp_path / "n")
    order = "vvnnvnvv"
    parent = "movq $20000000,data+72(%rip)"  # time for each child's window to be wiped
    for name in order:
        parent += f"\nmovl ${int.from_bytes(b'/d/' + name.encode(), 'little')},data(%rip)"
        parent += "; lea data(%rip),%eax; mov %rax,data+16(%rip)"
        parent += call(split.SPAWN, "data", "data+16", 0, 0, 0, 0) + call(split.WAIT4, -1, 0, 0, 0)
        parent += call(split.NANOSLEEP, "data+64", 0)
    reuses = set()
    while len(reuses) < 4:
        output = split.run(parent + call(EXIT, 0), options=["--dir", f"{tmp_path}:/d:ro"]).stdout
        last = {}
        for name, (base, vault) in zip(order, struct.iter_unpack("<2Q", output), strict=True):
            assert (vault == NO_AREA, vault % AREA) == (name == "n", 0)
            reuses |= {last[base] + name} if base in last else set()
            last[base] = name
