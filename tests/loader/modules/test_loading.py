"""load_module and unload_module, called directly. Linux has neither, so nothing runs there."""

import errno
import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from occlum_verify import signing
from tests.loader.images.tool import fs
from tests.loader.modules import modules
from tests.loader.test_split_stack import EXIT_WITH_ERRNO, FIND_GATE, call
from tests.support import elf, loader

SOURCE = (modules.HERE / "plain_cases.c").read_text()
CASES = [
    (profile, name)
    for forks, name in re.findall(r"^(FORK_)?CASE\((\w+)", SOURCE, re.MULTILINE)
    for profile in (["gs2"] if forks else ["gs1", "gs2"])
]
CASES += [
    pytest.param(modules.SHUFFLED, name, marks=pytest.mark.slow)
    for profile, name in CASES
    if profile == "gs2"
]
OPEN, LOAD_MODULE = 2, 1040
LOADED = b"0 \n"


def passes(result):
    assert (result.returncode, result.stderr.decode()) == (0, "")
    return result.stdout


@pytest.mark.parametrize("sanitized", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("profile", "name"), CASES)
def test_case(folder, name, sanitized):
    passes(folder.run(name, sanitized=sanitized))


@pytest.mark.parametrize(
    ("name", "error", "why"),
    [
        ("small", 0, ""),
        ("text", errno.ENOEXEC, "not an ELF file"),
        ("unsigned", errno.EACCES, "not signed .*"),
        ("changed", errno.EACCES, ".* it was changed after signing"),
        ("stranger", errno.EACCES, "signed by a key that is not trusted"),
        (
            "other-policy",
            errno.EACCES,
            r"it is built for policy (.), and the program for \w+ (?!\1).",
        ),
        ("mpx", errno.EACCES, "it is built for the mpx profile, and the program for gs"),
    ],
)
def test_a_refusal_says_why(folder, name, error, why):
    assert re.fullmatch(f"{error} {why}\n", passes(folder.run("try", name)).decode())


@pytest.mark.parametrize("profile", ["gs2"])
def test_a_module_with_a_vault_needs_a_program_with_one(folder):
    assert passes(folder.run("try", "vault")) == b"13 it needs a vault, and the program has none\n"
    snippet = f"""{FIND_GATE} movw $0x762f,data(%rip){call(OPEN, "data", 0)}
    {call(LOAD_MODULE, "%rax", "data")}{EXIT_WITH_ERRNO}"""
    for note, status in [("gs2", errno.EACCES), ("vault", 0)]:
        program = loader.approve(elf.build(snippet, note))
        assert loader.run(program, options=[f"--dir={folder.path}/vault:/v"]).returncode == status


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["mpx"])
def test_an_mpx_program_is_told_that_it_cannot(folder):
    said = passes(folder.run("try", "mpx"))
    assert said == b"95 modules need the gs profile, and this program is built for mpx\n"


@pytest.mark.parametrize("profile", ["gs2"])
@pytest.mark.parametrize("revoked", [False, True])
def test_each_load_asks_the_trust_store_as_it_is_now(folder, tmp_path, revoked):
    key, store = signing.generate_signer(), tmp_path / "store"
    keys = "".join(f"key {each.public_key.hex()}\n" for each in (loader.signer(), key))
    store.write_text(f"occlum-trust 1\n{keys}")
    loader.approve(folder.path / "unsigned", tmp_path / "module", key=key)
    options = [f"--dir={tmp_path}:/work:ro"]
    with folder.start("try_twice", "/work/module", options=options, store=store) as process:
        assert process.stdout.readline() == LOADED
        victim = (key if revoked else signing.generate_signer()).public_key
        store.write_text(f"occlum-trust 1\n{keys}revoked-key {signing.key_id(victim).hex()}\n")
        said, _ = process.communicate(b"!", timeout=600)
    assert said == (b"13 signed by a revoked key\n" if revoked else LOADED)


@pytest.mark.parametrize("where", [[], ["/tmp/module"], ["/work/module"], ["/image/module"]])
def test_a_module_may_lie_in_any_file_which_may_then_change(folder, tmp_path, where):
    (tmp_path / "work").mkdir()
    options = [f"--dir={tmp_path}/work:/work"]
    if where == ["/image/module"]:
        fs("keygen", tmp_path / "key")
        fs("create", tmp_path / "image", "--key", tmp_path / "key")
        options += [f"--image={tmp_path}/image:/image", f"--image-key={tmp_path}/key"]
    passes(folder.run("from_a_new_file", *where, options=options))


@pytest.mark.parametrize("profile", ["gs2"])
@pytest.mark.parametrize("limit", [4096, 8192])
def test_code_that_cannot_be_sealed_is_refused(folder, limit):
    def restrict():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    said = subprocess.check_output(folder.command("try", "small"), preexec_fn=restrict)
    assert said == LOADED if limit == 8192 else said.endswith(b"(ulimit -f)\n")


def test_each_load_has_a_fresh_place(folder):
    starts = [int(word) for word in passes(folder.run("places", options=["--memory=1G"])).split()]
    assert len(set(starts)) > 190
    assert max(starts) - min(starts) > 800 << 20


def test_the_most_modules_leave_the_heap_its_room(folder):
    passes(folder.run("many", options=["--memory=256M"]))


@pytest.mark.parametrize("profile", ["gs2"])
def test_modules_that_a_fork_may_need_count_as_open_files(folder, tmp_path):
    def restrict():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    for number in range(256):
        shutil.copy(folder.path / "small", tmp_path / str(number))
    command = folder.command("many_files", options=[f"--dir={tmp_path}:/work:ro", "--memory=1G"])
    result = subprocess.run(command, capture_output=True, preexec_fn=restrict)
    assert result.returncode == 0, result.stderr
    assert b"ulimit -n" in result.stderr


def test_a_fault_is_reported_by_module_and_address(folder, profile):
    address = modules.files(profile.rstrip("1"))[1]["crashing"]
    report = f"SIGSEGV at address {address:#x} of the module /bin/good: bad access to "
    assert report in folder.run("crash").stderr.decode()
    assert folder.run("write_code").stderr.endswith(b"(the code)\n")


def held(process):
    """The program's room; the host's descriptors, mappings, and KiB of private memory."""
    room, proc = int(process.stdout.readline()), Path(f"/proc/{process.pid}")
    memory = int(re.findall(r"RssAnon:\s*(\d+)", (proc / "status").read_text())[0])
    counts = len(os.listdir(proc / "fd")), len((proc / "maps").read_text().splitlines())
    process.stdin.write(b"!")
    return room, *counts, memory


@pytest.mark.parametrize("profile", [pytest.param("gs1", marks=pytest.mark.slow), "gs2"])
def test_ten_thousand_loads_and_unloads_leak_nothing(folder):
    with folder.start("churn", 10_000) as process:
        before, after = held(process), held(process)
    assert process.returncode == 0
    assert after[:3] == before[:3]
    assert after[3] - before[3] < 100  # the smallest allocation would add 312
