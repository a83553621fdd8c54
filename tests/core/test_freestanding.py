"""The core needs no libc, makes no system call and has no global state."""

import ctypes
import re
import struct
import subprocess
from pathlib import Path

import pytest

from tests.core import binding
from tests.signing import support
from tests.signing.support import run
from tests.support import elf

FREESTANDING = ["-ffreestanding", "-fno-stack-protector", "-nostdlib"]


def test_core_mk_lists_what_is_tested_here():
    recipe = b"include core.mk\nall:; @echo $(CORE_SOURCES); echo $(CORE_CFLAGS)"
    sources, flags = run("make", "-sf-", input=recipe, cwd=binding.LOADER).decode().splitlines()
    assert sorted(binding.LOADER / name for name in sources.split()) == binding.SOURCES
    assert set(FREESTANDING) - set(flags.split()) == {"-nostdlib"}


@pytest.mark.parametrize(
    ("compiler", "level"), [("gcc", "-O0"), ("gcc", "-O3"), ("gcc", "-Os"), ("clang", "-O2")]
)
def test_the_objects_stand_alone(compiler, level):
    command = [compiler, level, "-Wconversion", "-Wshadow", *FREESTANDING, "-fPIE", "-r"]
    core = binding.build("objects", command, binding.SOURCES)
    assert run("nm", "--undefined-only", core) == b""
    sizes = dict(line.split()[:2] for line in run("size", "-A", core).splitlines() if line)
    assert all(sizes.get(name, b"0") == b"0" for name in (b".data", b".bss", b".tdata", b".tbss"))
    assert not re.search(rb"\t(syscall|sysenter|int )", run("objdump", "-d", core))
    exported = run("nm", "--extern-only", "--just-symbols", core).decode().split()
    declared = set(re.findall(r"(occlum_\w+)\(", binding.HEADER.read_text()))
    assert {name for name in exported if "__" not in name} == declared - {"occlum_sodium_crypto"}


def test_the_header_is_also_cxx():
    run("clang", "-xc++", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", binding.HEADER)


def test_a_host_linked_with_nostdlib_loads_a_program(tmp_path):
    def checksum(data):
        total = 0
        for byte in data:
            total = (total * 131 + byte) % 2**64
        return struct.pack("<Q", total) * 4

    def load(*inputs):
        (tmp_path / "in").write_bytes(b"".join(struct.pack("<I", len(x)) + x for x in inputs))
        with open(tmp_path / "in") as stdin:
            done = subprocess.run([host], stdin=stdin, capture_output=True)
        return binding.STATUSES[done.returncode], done.stdout

    sources = [*binding.SOURCES, Path(__file__).with_name("bare_host.c")]
    host = binding.build("bare-host", ["gcc", "-O2", *FREESTANDING, "-static"], sources)
    vector = {k: bytes.fromhex(v) for k, v in list(support.signature_vectors()[0].items())[1:]}
    statement = vector["block"][:32] + checksum(vector["public-key"]) + checksum(vector["hashed"])
    signed = vector["elf"] + statement + statement[:64] + vector["block"][160:]

    status, output = load(support.ALICE_PEM, signed)
    assert status == "ok"
    assert output.startswith(vector["placed-code"] + b"first data\0")
    assert load(support.ALICE_PEM, signed.replace(b"first", b"other")) == ("modified", b"")


def test_the_documented_example_loads_a_program(tmp_path):
    page = (binding.ROOT / "docs/hook.md").read_text()
    (tmp_path / "example.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    command = ["gcc", "-shared", "-fPIC", binding.library()._name]
    example = ctypes.CDLL(str(binding.build("example", command, [tmp_path / "example.c"])))
    memory, entry = ctypes.create_string_buffer(1 << 20), ctypes.c_void_p()
    inputs = (support.ALICE_PEM, support.sign(bytes(support.image())), memory)
    arguments = [each for data in inputs for each in (data, ctypes.c_size_t(len(data)))]
    assert example.load(*arguments, 1, ctypes.byref(entry)) == 0
    assert ctypes.string_at(entry, len(support.CODE)) == support.CODE
    assert memory.raw[elf.DATA :].startswith(b"first data")
