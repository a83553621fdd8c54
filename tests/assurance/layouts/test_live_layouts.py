"""The bytes that a running program finds itself in are approved too."""

import io
import struct
from bisect import bisect_right
from pathlib import Path

from occlum_verify.disasm.policy import LABEL_SIZE, STUB_SIZE
from occlum_verify.toolchain._objects import Elf
from tests.assurance.layouts.relaid import Original
from tests.support import elf, loader
from tests.support.toolchain import compile_files


def _target(code, field):
    return field + 4 + struct.unpack_from("<i", code, field)[0]


def _mover(data, home, copy, distance):
    """Finds where the pieces went: by the stubs, and then by the branches of those found."""
    code, table = (Elf(data).section(each) for each in (".text", ".occlum.pieces"))
    _, count, _, *words = struct.unpack(f"<{len(table) // 4}I", table)
    branches = [each - elf.BRANCH for each in words[count:] if each & elf.BRANCH]
    shifts = {}

    def piece(at):
        return bisect_right(words, at, hi=count) - 1

    labels = [at for at in range(len(code)) if code.startswith(elf.MAGIC, at)]
    known = [(at + LABEL_SIZE, _target(home, at + STUB_SIZE - 4)) for at in labels]
    for at, moved in known:
        if piece(at) not in shifts:
            shift = shifts[piece(at)] = moved - at
            own = (field for field in branches if piece(field) == piece(at))
            known += [
                (_target(code, f), _target(copy, f + shift - distance) + distance) for f in own
            ]
    return lambda at: at + shifts[piece(at)]


def test_layouts_from_a_live_process_are_approved(tmp_path):
    flags = ["--shuffle", "-O2", "-Wall", "-Wextra", "-Werror"]
    path = compile_files([Path(__file__).with_name("dump.c")], tmp_path / "dump", flags=flags)
    original = Original(path.read_bytes())
    done = loader.run(loader.approve(path), options=["--memory", "3G"])
    assert done.returncode == 0, done.stderr
    stream, copies = io.BytesIO(done.stdout), set()
    while words := stream.read(24):
        distance, *sizes = struct.unpack("<3q", words)
        assert -distance < 4 << 20
        home, copy = map(stream.read, sizes)
        moved = _mover(original.data, home, copy, distance)
        assert original.fault_of(home, copy, distance, moved) == ""
        copies.add(copy)
    assert len(copies) == 3
