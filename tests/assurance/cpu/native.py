"""The address space in which runner.c runs instructions, and the way to ask it."""

import struct
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from occlum_verify.disasm import policy
from occlum_verify.disasm.policy import PAGE

WINDOW = 0x2345 << 32
WINDOW_END = WINDOW + policy.WINDOW
BASE_PAGE = WINDOW + policy.BASE_PAGE
CODE, CODE_SIZE, SLOT = WINDOW + 0x123000, 0x10000, 16
DATA = WINDOW + 0x345000
FS_BASE = DATA + PAGE // 2
WRITABLE = (WINDOW, DATA, WINDOW_END - PAGE)  # a page each, with nothing mapped beside it
CONTROL = WINDOW + 2 * policy.WINDOW
CONTROL_END = CONTROL + policy.WINDOW
CONTROL_PAGES = (CONTROL, CONTROL_END - PAGE)  # writable too
BATCH = CODE_SIZE // SLOT

BREAKPOINT, INVALID_OPCODE, STACK_FAULT, PROTECTION_FAULT, PAGE_FAULT = 3, 6, 12, 13, 14

_INPUT, _RESULT = struct.Struct("<18Q16s64s416s"), struct.Struct("<21Q")
_ADDRESSES = ("WINDOW", "BASE_PAGE", "CODE", "CODE_SIZE", "DATA", "FS_BASE", "CONTROL")


class Input(NamedTuple):
    registers: list[int]
    flags: int
    rip: int
    code: bytes
    memory: bytes
    fpu: bytes


class Result(NamedTuple):
    registers: tuple[int, ...]
    rip: int
    trap: int
    fault_address: int
    first_changed: int
    last_changed: int


def is_mapped(address):
    return (
        address & -PAGE in (*WRITABLE, *CONTROL_PAGES, BASE_PAGE)
        or CODE <= address < CODE + CODE_SIZE
    )


class Cpu:
    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._runner = Path(self._folder.name, "runner")
        macros = [f"-D{name}={globals()[name]:#x}ULL" for name in _ADDRESSES]
        # Position-independent, so that no small number is the address of the runner's own memory.
        flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-fPIE", "-pie"]
        flags += ["-fno-stack-protector", "-Wl,-z,now"]  # both would otherwise read through %fs
        source = Path(__file__).with_name("runner.c")
        subprocess.run(["gcc", *flags, *macros, source, "-o", self._runner], check=True)
        return self

    def __exit__(self, *_):
        self._folder.cleanup()

    def run(self, inputs):
        data = b"".join(
            _INPUT.pack(*i.registers, i.flags, i.rip, i.code.ljust(SLOT, b"\xcc"), i.memory, i.fpu)
            for i in inputs
        )
        output = subprocess.run([self._runner], input=data, stdout=subprocess.PIPE, check=True)
        return [Result(r[:16], *r[16:]) for r in _RESULT.iter_unpack(output.stdout)]
