"""What cannot be loaded gives dlerror a reason, and 10,000 loads leave nothing behind."""

import os
import re
import struct
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from occlum_verify import signing
from tests.support import elf, loader, toolchain


@pytest.fixture
def unsigned(sandbox):
    return (sandbox.path / "libstate.so").read_bytes()[: -signing.BLOCK_SIZE]


def opened(sandbox, name="./libtried.so", **how):
    return sandbox.output("cases", "open", name, **how).removeprefix(f"{name}: ")


def test_the_loaders_reason(sandbox, unsigned, tmp_path):
    tried = sandbox.path / "libtried.so"
    signed = loader.sign(unsigned, tried).read_bytes()
    assert opened(sandbox) == "opened"
    tried.write_bytes(unsigned)
    assert opened(sandbox).startswith("not signed")
    tried.write_bytes(signed.replace(b"prepare", b"PREPARE"))
    assert opened(sandbox).endswith("it was changed after signing")
    loader.approve(elf.build("ud2", "gs"), tried)
    assert opened(sandbox) == "it is built for policy 1, and the program for policy 2"
    loader.approve(elf.build("ud2", "mpx"), tried)
    assert opened(sandbox) == "it is built for the mpx profile, and the program for gs"

    key, store = signing.generate_signer(), tmp_path / "store"
    loader.sign(unsigned, tried, key=key)
    assert opened(sandbox) == "signed by a key that is not trusted"
    keys = "".join(f"key {each.public_key.hex()}\n" for each in (loader.signer(), key))
    store.write_text(f"occlum-trust 1\n{keys}")
    assert opened(sandbox, store=store) == "opened"
    store.write_text(f"occlum-trust 1\n{keys}revoked-key {signing.key_id(key.public_key).hex()}\n")
    assert opened(sandbox, store=store) == "signed by a revoked key"


def test_a_folder_that_is_not_granted(sandbox, unsigned, tmp_path):
    module = loader.sign(unsigned, tmp_path / "libtried.so")
    assert opened(sandbox, module).endswith("or its folder is not granted")
    assert opened(sandbox, module, options=[f"--dir={tmp_path}"]) == "opened"


def test_a_dependency_that_is_missing_names_who_needs_it(sandbox):
    assert opened(sandbox, "./libbroken.so") == (
        "libgone.so: cannot open shared object file: No such file or directory, or its folder is "
        "not granted (needed by ./libbroken.so)"
    )


def test_a_program_is_no_module(sandbox):
    assert opened(sandbox, "./cases") == "it is a program; link a module with -shared"


def test_a_handle_that_is_stale(sandbox):
    assert sandbox.output("cases", "stale_handles") == ""


@pytest.mark.parametrize(
    ("section", "at", "value", "why"),
    [
        (".gnu.hash", 0, 0, "malformed"),  # no buckets
        (".gnu.hash", 8, 1 << 30, "malformed"),
        (".dynsym", 24, 1 << 30, "malformed"),  # a name
        (".rela.dyn", 0, 16, "a relocation outside its writable data, at 0x10"),
        (".rela.dyn", 8, 37, "relocations of type 37 are not supported"),
        (".rela.plt", 12, 1 << 30, "malformed"),  # a symbol
    ],
)
def test_nonsense_that_the_verifier_does_not_read(sandbox, unsigned, section, at, value, why):
    data = bytearray(unsigned)
    with open(sandbox.path / "libstate.so", "rb") as file:
        start = ELFFile(file).get_section_by_name(section)["sh_offset"]
    struct.pack_into("<I", data, start + at, value)
    loader.approve(bytes(data), sandbox.path / "libtried.so")
    assert why in opened(sandbox)


def test_the_reserve_for_thread_local_data_can_be_raised(sandbox):
    def with_reserve(size):
        environment = [f"OCCLUM_TLS_RESERVE={size}"]
        return sandbox.run("cases", "open", "./libprovider.so", environment=environment)

    assert opened(sandbox, "./libprovider.so") == (
        "no room for its 200000 bytes of thread-local data; raise OCCLUM_TLS_RESERVE"
    )
    assert with_reserve(200000).stdout == "opened\n"
    done = with_reserve("1M")
    assert done.returncode == 127 and "OCCLUM_TLS_RESERVE must be a number of bytes" in done.stderr


@pytest.mark.parametrize("words", ["mpx", pytest.param("gs2 -static", marks=pytest.mark.slow)])
def test_a_program_that_cannot_have_modules_says_so(tmp_path, words):
    profile, *flags = words.split()
    text = "#include <dlfcn.h>\n#include <stdio.h>\n"
    text += 'int main(void) { return dlopen("liba.so", RTLD_NOW) || puts(dlerror()) < 0; }'
    done = loader.run(loader.approve(toolchain.compile_c(text, tmp_path, profile, flags)))
    assert b"modules need the gs profile, and a link without -static" in done.stdout


def held(process):
    """What the program has, as it reports; the host's descriptors, and KiB of private memory."""
    inside, proc = process.stdout.readline(), Path(f"/proc/{process.pid}")
    memory = int(re.findall(r"RssAnon:\s*(\d+)", (proc / "status").read_text())[0])
    descriptors = len(os.listdir(proc / "fd"))
    process.stdin.write(b"!")
    return inside, descriptors, memory


@pytest.mark.slow
def test_ten_thousand_loads_and_unloads_leak_nothing(folder):
    words = folder.command("cases", "leaks", 500, 10_000)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(words, cwd=folder.path, **pipes) as process:
        before, after = held(process), held(process)
    print(folder.target, before, after)
    assert process.returncode == 0
    assert after[:2] == before[:2] and after[2] - before[2] < 100  # 16 bytes a round would add 156


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["gs2"], indirect=True)
def test_forks_beside_threads_that_open_and_close(folder):
    """glibc's child can inherit a list that is half changed."""
    assert folder.output("cases", "concurrent", 2000, 300) == ""
    assert folder.output("cases", "fork_meanwhile", "-") == "+b -b"
