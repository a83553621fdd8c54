"""Builds harness.c and feeds it programs, with what iced-x86 says of each instruction."""

import struct
import subprocess
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import iced_x86 as iced
from iced_x86 import FlowControl, Mnemonic, OpKind, Register

from tests.support import elf

DATA_SIZE = 0x4000
RUNS = 8
PROFILES = ("mpx", "gs", "gs2", "vault")

_ESCAPES = (None, "access", "unseen instruction", "jump", "stack", "system call", "segment base")
_ESCAPES += ("return", "control area", "vault")
_LABEL, _INDIRECT, _GUARD_LOAD, _WORD_LOAD, _CALL, _RETURN = 1, 2, 4, 8, 16, 32
_VAULT_MOVE = 64
_ACCESS, _LOWER0, _LOWER1, _UPPER1 = 1, 2, 4, 5
_RIP, _NO_REGISTER = 16, 17
_PLACE, _OPERAND = struct.Struct("<IHH"), struct.Struct("<6BHQ")
_VERDICT = struct.Struct("<24Q")
_NUMBERS = {first + n: n for first in (Register.RAX, Register.EAX) for n in range(16)}
_SEGMENTS = {Register.FS: 1, Register.GS: 2}
_THROUGH_REGISTER = (FlowControl.INDIRECT_BRANCH, FlowControl.INDIRECT_CALL, FlowControl.RETURN)
_INFO = iced.InstructionInfoFactory()
_BATCH = 128  # so that the verdicts fit in a pipe while the programs are still being written


class Verdict(NamedTuple):
    escape: str | None
    runs: int
    steps: int
    returns: int  # how many of the steps were a `ret` that landed on a return site
    swaps: int  # how often the word that `ret` was to read was replaced first
    at: int  # this and the rest describe the run that escaped
    reached: int
    registers: tuple[int, ...]

    def __str__(self):
        registers = " ".join(f"{value:x}" for value in self.registers)
        return f"{self.escape} at +{self.at:#x}, reaching {self.reached:#x}; rax..r15: {registers}"


def build(folder):
    executable = Path(folder, "harness")
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-mfsgsbase", "-fno-stack-protector", "-static"]
    subprocess.run(["gcc", *flags, Path(__file__).with_suffix(".c"), "-o", executable], check=True)
    return executable


class Harness:
    """A context manager, with one process for each profile."""

    def __init__(self, executable, runs=RUNS):
        self._runs = runs
        self._processes = {
            profile: subprocess.Popen(
                [executable, profile], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}
            )
            for profile in PROFILES
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes.values():
            process.kill()
            process.communicate()

    def run(self, programs, seed=0):
        """Yields each program with its Verdict. A program has `profile`, `code` and `starts`, the
        positions of the instructions that the verifier saw."""
        for profile, process in self._processes.items():
            chosen = [program for program in programs if program.profile == profile]
            for start in range(0, len(chosen), _BATCH):
                batch = chosen[start : start + _BATCH]
                process.stdin.write(b"".join(self._request(each, seed) for each in batch))
                process.stdin.flush()
                answers = process.stdout.read(len(batch) * _VERDICT.size)
                if len(answers) < len(batch) * _VERDICT.size:
                    culprit = batch[len(answers) // _VERDICT.size]
                    raise RuntimeError(f"the harness died on {profile} {culprit.code.hex()}")
                for program, fields in zip(batch, _VERDICT.iter_unpack(answers), strict=True):
                    yield (
                        program,
                        Verdict(_ESCAPES[fields[0]], *fields[1:5], *fields[6:8], fields[8:]),
                    )

    def _request(self, program, seed):
        code, starts = program.code, program.starts
        if program.profile == "mpx":  # the loader gives every label the domain's ID
            code = bytearray(code)
            for at in starts:
                if code.startswith(elf.MAGIC, at):
                    code[at + 4 : at + 8] = b"\1\0\0\0"
            code = bytes(code)
        decoder = iced.Decoder(64, code, iced.DecoderOptions.MPX)
        described = []
        for at in starts:
            decoder.position = at
            described.append(_describe(code[at : at + decoder.decode().len]))
        parts = [struct.pack("<QIIII", seed, self._runs, len(code), len(starts), 0), code]
        for number, (at, (flags, length, operands)) in enumerate(
            zip(starts, described, strict=True)
        ):
            checks = {operands[0] for *_, operands in described[number + 1 : number + 3]}
            if checks != {_LOWER1, _UPPER1}:
                flags &= ~_GUARD_LOAD
            if program.profile == "vault" and _ends_vault_guard(code, starts[: number + 1][-3:]):
                flags |= _VAULT_MOVE
            parts += _PLACE.pack(at, flags, length), operands
        return b"".join(parts)


def _ends_vault_guard(code, starts):
    """Whether these are the guard's three instructions. Where the `mov` lands is checked later."""
    if len(starts) < 3 or b"\x10\0\1\0" not in code[starts[1] : starts[2]]:
        return False
    cut, add, move = (iced.Decoder(64, code[at:], ip=at).decode() for at in starts)
    return (
        (cut.next_ip, add.next_ip) == (add.ip, move.ip)
        and cut.code in (iced.Code.MOV_R32_RM32, iced.Code.MOV_RM32_R32)
        and (add.code, add.memory_segment) == (iced.Code.ADD_R64_RM64, Register.GS)
        and (add.memory_base, add.memory_displacement) == (Register.NONE, 0x10010)
        and move.mnemonic == Mnemonic.MOV
        and add.op0_register in (move.memory_base, move.memory_index)
    )


@lru_cache(1 << 16)
def _describe(code):
    """The flags, the length and the packed operands of one instruction."""
    instruction = iced.Decoder(64, code, iced.DecoderOptions.MPX).decode()
    flags = _LABEL if code.startswith(elf.MAGIC) else 0
    flags |= _INDIRECT if instruction.flow_control in _THROUGH_REGISTER else 0
    flags |= _GUARD_LOAD | _WORD_LOAD if instruction.code == iced.Code.MOV_R64_RM64 else 0
    flags |= {Mnemonic.CALL: _CALL, Mnemonic.RET: _RETURN}.get(instruction.mnemonic, 0)
    if instruction.mnemonic in (Mnemonic.BNDCL, Mnemonic.BNDCU):
        operands = _bound_check(instruction)
    else:
        operands = b"".join(_access(instruction, m) for m in _INFO.info(instruction).used_memory())
    return flags, len(code), operands[: 2 * _OPERAND.size].ljust(2 * _OPERAND.size, b"\0")


def _access(instruction, memory):
    base = _NUMBERS.get(memory.base, _NO_REGISTER)
    if instruction.is_ip_rel_memory_operand and memory.base == Register.NONE:
        base = _RIP  # it was decoded at address 0, so the displacement counts from its start
    size = iced.MemorySizeExt.size(memory.memory_size or instruction.memory_size) or 1
    index = _NUMBERS.get(memory.index, _NO_REGISTER)
    segment, short = _SEGMENTS.get(memory.segment, 0), memory.address_size == iced.CodeSize.CODE32
    return _OPERAND.pack(
        _ACCESS, base, index, memory.scale, segment, short, size, memory.displacement
    )


def _bound_check(instruction):
    bounds = instruction.op0_register - Register.BND0
    if bounds > 1:  # the loader leaves these wide open
        return b""
    kind = _LOWER0 + 2 * bounds + (instruction.mnemonic == Mnemonic.BNDCU)
    if instruction.op1_kind == OpKind.REGISTER:
        return _OPERAND.pack(kind, _NUMBERS[instruction.op1_register], _NO_REGISTER, 1, 0, 0, 0, 0)
    base = _NUMBERS.get(instruction.memory_base, _NO_REGISTER)
    base = _RIP if instruction.is_ip_rel_memory_operand else base
    index = _NUMBERS.get(instruction.memory_index, _NO_REGISTER)
    scale, displacement = instruction.memory_index_scale, instruction.memory_displacement
    return _OPERAND.pack(kind, base, index, scale, 0, 0, 0, displacement)
