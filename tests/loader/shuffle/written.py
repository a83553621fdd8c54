"""Hand-written programs in pieces, and a view of one from outside while it runs."""

import os
import re
import signal
import subprocess
from pathlib import Path

from occlum_verify.disasm.policy import GS_2
from occlum_verify.disasm.program import Program
from occlum_verify.disasm.table import ShapeTable
from occlum_verify.verifier.pieces import fields
from tests.loader.test_split_stack import AREA, EXIT, FIND_GATE, WRITE, Running, call, words
from tests.support import elf, loader

FORK, VFORK, MPROTECT, LOAD_MODULE, UNLOAD_MODULE, RETURN_SITE = 57, 58, 10, 1040, 1041, 1042
CHECK = "\njne 7777f\n"  # to the piece's own trap
SHUFFLE = call(1043) + "test %rax,%rax" + CHECK
PASS = call(EXIT, 7) + "ud2\n"
TRAP = 128 + signal.SIGILL


def piece(name, body):
    return f"\n7777: ud2\npiece_{name}:\n{name}:\n{body}\n"


def in_copy(label, register="r12"):
    """Puts the offset of a label's present copy in a register, as its stub gives it away."""
    return f"""
    lea {label}+13(%rip),%eax; mov %gs:-4(%eax),%ecx; lea -8(%eax,%ecx),%{register}d\n"""


def build(snippet, profile="gs2", data=elf.DATA):
    """The file, with a true table, and the addresses of its symbols."""
    text = FIND_GATE + snippet + "\nud2; ud2; ud2"
    (built,) = elf.assemble_with_symbols([text], profile, data_address=data)
    starts = [at - elf.CODE for name, at in built.symbols.items() if name.startswith("piece_")]
    starts = sorted({0, *starts})
    found = fields(Program(built.code, 0, ShapeTable(GS_2, lambda _: True)), starts)
    image = elf.Image.of(built.code, profile, data_address=data)
    image.add_pieces(elf.piece_table(starts, [field for _, field in found]), profile)
    return bytes(image), built.symbols


def program(snippet, profile="gs2", data=elf.DATA):
    return loader.approve(build(snippet, profile, data)[0])


def run(snippet, *options, **how):
    return loader.run(program(snippet), options=["--memory=16M", *options], timeout=120, **how)


def passes(snippet, *options, **how):
    result = run(snippet, *options, **how)
    assert (result.returncode, result.stderr) == (7, b"")
    return result.stdout


def switches(errors):
    return len(re.findall(rb": switch \d+: paused \d+ ns, worked \d+ ns beside\n", errors))


class Watched(Running):
    """A running program, and its memory as the kernel has it."""

    def __init__(self, snippet, *options, errors=subprocess.PIPE, **how):
        tell = """
        lea data(%rip),%rax; mov %rax,data(%rip); mov %gs:0x10008,%rax; mov %rax,data+8(%rip)"""
        file, symbols = build(tell + call(WRITE, 1, "data", 16) + snippet)
        command = loader.command(loader.approve(file), options=["--memory=64M", *options], **how)
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, bufsize=0)
        self.data, self.control = words(self.process.stdout.read(16))
        self.base, bias = self.data & -AREA, self.data - elf.DATA
        self.symbols = {name: bias + place for name, place in symbols.items()}
        self.home = bias + elf.CODE
        self.code = file[elf.CODE : symbols["trap"]]

    def answer(self):
        self.process.stdin.write(bytes(8))

    def mappings(self, start=0, end=1 << 63):
        lines = Path(f"/proc/{self.process.pid}/maps").read_text()
        found = re.findall(r"^(\w+)-(\w+) (....)", lines, re.MULTILINE)
        every = [(int(a, 16), int(b, 16), rights) for a, b, rights in found]
        return [(a, b, rights) for a, b, rights in every if b > start and a < end]

    def arena(self):
        """All that is accessible between the gate and the home."""
        found = self.mappings(self.base + 0x12000, self.home)
        return [mapping for mapping in found if mapping[2] != "---p"]

    def look(self):
        """Stops it at any moment, checks duty 18, and gives the bytes at each control word."""
        self.process.send_signal(signal.SIGSTOP)
        status = os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        assert status.si_code == os.CLD_STOPPED, "it has ended"
        try:
            return self._look()
        finally:
            self.process.send_signal(signal.SIGCONT)

    def _look(self):
        window = self.mappings(self.base, self.base + AREA)
        assert [m[1] for m in window[:-1]] == [m[0] for m in window[1:]], "a hole"
        copies = self.arena()
        assert 1 <= len(copies) <= 2
        assert {m[2] for m in [*copies, *self.mappings(self.home, self.home + 1)]} == {"r-xp"}
        assert not any(elf.MAGIC in self.read(a, b - a) for a, b, _ in copies)
        home = self.read(self.home, len(self.code))
        if any(home):  # which it is but for a moment of the pause
            assert _labels(home) == _labels(self.code)
            assert set(re.sub(b"(?s)" + elf.LABEL + b"\xe9....", b"", home)) == {0xCC}
        area = self.mappings(self.control, self.control + AREA)
        held = b"".join(self.read(a, b - a) for a, b, rights in area if rights != "---p")
        modules = range(self.data, self.base + AREA)
        sites = {word for word in words(held) if word and word not in modules}
        assert all(any(a <= site < b for a, b, _ in copies) for site in sites)
        return {self.read(site - 5, 5) for site in sites}


def _labels(code):
    return [found.start() for found in re.finditer(elf.MAGIC, code)]


def ends_with_a_call(before):
    return before[0] == 0xE8 or re.search(b"\xff[\xd0\xd1]$", before)
