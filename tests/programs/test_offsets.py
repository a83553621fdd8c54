"""Under policy 2, a real program never comes to hold a real address. A fork will rely on that."""

import os
import re
import struct
import subprocess
from pathlib import Path

import pytest

from occlum_verify.toolchain._source import LABEL_BYTES
from tests.support import loader
from tests.support.programs import objects, program
from tests.support.sources import source
from tests.support.toolchain import compile_files

HERE = Path(__file__).parent
FEATURES = HERE.with_name("toolchain") / "features"
LARGE = [pytest.param(name, marks=pytest.mark.slow) for name in ("sqlite", "zstd")]
NAMES = ["lua", "zlib", "bzip2", *LARGE]
WAIT_AT_EXIT = """
    #include <unistd.h>
    __attribute__((destructor)) static void wait(void) { write(2, "\\n!\\n", 3); pause(); }
"""
# One real address, which the program keeps across a system call and then compares with a new one.
SLIP = """
    #include <unistd.h>
    long real(void);
    int main(void) { static volatile long kept; kept = real(); getpid(); return kept != real(); }
"""
UNSPLIT_ENTRY = LABEL_BYTES + b"\x49\x89\x67\xf8"  # mov %rsp,-8(%r15)
REAL = ".globl real; real: mov %r15,%rax; ret\n"


def workload(name):
    """The arguments and the standard input."""
    if name == "lua":
        return [HERE / "workload.lua"], b""
    if name == "sqlite":
        return ["-bail"], (HERE / "workload.sql").read_bytes()
    return [], b"".join(path.read_bytes() for path in sorted(source("lua").glob("*.c")))


@pytest.fixture(scope="module")
def slip(tmp_path_factory):
    """The files of a program with a planted slip."""
    folder = tmp_path_factory.mktemp("slip")
    (folder / "main.c").write_text(SLIP)
    (folder / "real.s").write_text(REAL)
    flags = ["-c", "--no-rewrite"]
    return [folder / "main.c", compile_files([folder / "real.s"], folder / "real.o", "gs2", flags)]


@pytest.fixture(scope="module")
def moving(tmp_path_factory):
    runner = tmp_path_factory.mktemp("moving") / "runner"
    flags = ["-O1", "-Wall", "-Werror", "-fno-stack-protector", "-mgeneral-regs-only"]
    subprocess.run(["gcc", *flags, HERE / "moving_window.c", "-o", runner], check=True)

    def run(elf, arguments=(), text=b""):
        return subprocess.run([runner, elf, *arguments], input=text, capture_output=True)

    return run


@pytest.mark.parametrize("name", NAMES)
def test_the_window_can_move_at_every_system_call(name, moving):
    arguments, text = workload(name)
    result = moving(program(name, "gs2"), arguments, text)
    assert result.returncode == 0, result.stderr
    assert result.stdout == subprocess.check_output(
        [program(name, "native"), *arguments], input=text
    )


def test_moving_the_window_finds_a_slip(moving, slip, tmp_path):
    assert moving(compile_files(slip, tmp_path / "elf", "gs2")).returncode == 1


def real_addresses(pid) -> list[bytes]:
    """For each word in the window's data that is an address in it, the bytes that it points to."""
    lines = re.findall(r"(?m)^(\w+)-(\w+) (...)", Path(f"/proc/{pid}/maps").read_text())
    maps = [(int(start, 16), int(end, 16), access) for start, end, access in lines]
    (window,) = [s >> 32 for s, _, access in maps if access == "r-x" and s % 2**32 == 0x11000]
    inside = [each for each in maps if each[0] >> 32 == window and each[2] != "---"]
    found = []
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, _ in (each for each in inside if each[2] == "rw-"):
            memory.seek(start)
            data = memory.read(end - start)
            for match in re.finditer(re.escape(struct.pack("<I", window)), data):
                value = int.from_bytes(data[match.start() - 4 : match.end()], "little")
                if match.start() % 8 == 4 and any(low <= value < high for low, high, _ in inside):
                    found.append(os.pread(memory.fileno(), 12, value))
    return found


def left_at_exit(files, folder, arguments=(), text=b"") -> list[bytes]:
    """Other data can look like an address in one window, but not in three at random places."""
    (folder / "wait.c").write_text(WAIT_AT_EXIT)
    (folder / "input").write_bytes(text)
    elf = compile_files([*files, folder / "wait.c"], folder / "elf", "gs2")
    command = loader.command(loader.approve(elf), *arguments, options=["--dir", HERE])
    for _ in range(3):
        with open(folder / "input", "rb") as stdin:
            streams = {"stdin": stdin, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
            with subprocess.Popen(command, **streams) as process:
                try:
                    assert b"!\n" in process.stderr
                    found = real_addresses(process.pid)
                finally:
                    process.kill()
        if set(found) <= {UNSPLIT_ENTRY}:
            break
    return found


@pytest.mark.parametrize("name", NAMES)
def test_the_window_does_not_hold_its_base_at_exit(name, tmp_path):
    """zstd's assembly is called by a pointer, and saves even the guard's dead register."""
    found = left_at_exit(objects(name, "gs2"), tmp_path, *workload(name))
    assert found == ([UNSPLIT_ENTRY] if name == "zstd" else [])


@pytest.mark.parametrize("name", ["control", "frames", "pointers", "strings", "trampolines"])
def test_nor_after_the_rarer_constructs(name, tmp_path):
    assert left_at_exit([FEATURES / f"{name}.c"], tmp_path) == []


def test_the_scan_finds_a_slip(slip, tmp_path):
    assert left_at_exit(slip, tmp_path) != []
