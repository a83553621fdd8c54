"""Stage 1: every instruction that a label can reach. Positions count from the code's start."""

from occlum_verify.disasm import _zydis, guards
from occlum_verify.disasm.faults import Faults
from occlum_verify.disasm.flat import zeros
from occlum_verify.disasm.policy import LABEL_SIZE, MAGIC
from occlum_verify.disasm.shapes import Shape
from occlum_verify.disasm.table import LENGTH, MAY_OPEN, QUIET, ShapeTable

# What is noted of each byte, beside the summary of the shape that starts there. A guard sequence
# counts as one instruction, with one START.
_START, _INSIDE, _LABEL, _TARGET, _GUARDED, _RETURN_SITE = 64, 128, 256, 512, 1024, 2048


class Program:
    def __init__(self, code: bytes, address: int, table: ShapeTable) -> None:
        self.code = code
        self.address = address
        self.size = len(code)
        self.faults = Faults()
        self._table = table
        self._marks = zeros("i", self.size + 1)
        self._branches = zeros("i", self.size, 0)  # a stack, of those still to be followed
        self._waiting = 0
        self._walk()
        self._branches = zeros("i", 0)  # the analysis needs the address space

    def _walk(self) -> None:
        # Labels claim their bytes first, so that an overlap is blamed on the other instruction.
        labels = []
        at = self.code.find(MAGIC)
        while at >= 0:
            self._marks[at] |= _LABEL
            if self._take(at, at) >= 0:
                labels.append(at)
            at = self.code.find(MAGIC, at + 1)
        for at in labels:
            self._follow(at + LABEL_SIZE, at)

    def shape_at(self, at: int) -> Shape | None:
        """The reachable instruction that starts at `at`; each part of a guard is one here."""
        if not 0 <= at < self.size:
            return None
        return self._table.shape(self._marks[at])

    def is_label(self, at: int) -> bool:
        return self._marks[at] & _LABEL != 0

    def is_root(self, at: int) -> bool:
        """Whether a label or a return site is at `at`, which any code may lead to."""
        return self._marks[at] & (_LABEL | _RETURN_SITE) != 0

    def starts_block(self, at: int) -> bool:
        """Whether a root or the target of a direct branch is at `at`."""
        return self._marks[at] & (_LABEL | _RETURN_SITE | _TARGET) != 0

    def in_guard(self, at: int) -> bool:
        return self._marks[at] & _GUARDED != 0

    def next_block(self, at: int) -> int:
        """The first start of a block at or after `at`, or the code's size."""
        while at < self.size and not self.starts_block(at):
            at += 1
        return at

    def skip_quiet(self, at: int) -> int:
        """From `at`, the first instruction that is not quiet, or the start of the next block."""
        while self._marks[at] & QUIET:
            at += self._marks[at] & LENGTH
            if self.starts_block(at):
                break
        return at

    def _follow(self, at: int, source: int) -> None:
        """Takes in all that is reached from `at`, to which the instruction at `source` leads."""
        while True:
            while at >= 0:
                at, source = self._take(at, source), at
            if not self._waiting:
                break
            self._waiting -= 1
            source = self._branches[self._waiting]
            branch = self.shape_at(source)
            assert branch is not None
            at = branch.target(self.code, source)
            if 0 <= at < self.size:
                self._marks[at] |= _TARGET
            else:
                at = self._fault("leaves-code", source, "the branch's target is outside the code")

    def _take(self, at: int, source: int) -> int:
        """Takes in one instruction or guard. Returns where the walk goes on, or -1."""
        if at == self.size:
            return self._fault("leaves-code", source, "execution runs off the end of the code")
        if self._marks[at] & _START:
            return -1
        if self._marks[at] & _INSIDE:
            message = f"{self.address + at:#x} is reached, but is inside an instruction or guard"
            return self._fault("overlap", source, message)
        summary = self._table.summary(self.code, at)
        if not summary & QUIET or summary & MAY_OPEN:
            return self._take_other(at, summary)
        end = at + (summary & LENGTH)
        if not self._claim(at, end):
            return -1
        self._marks[at] |= summary
        return end

    def _take_other(self, at: int, summary: int) -> int:
        shape = self._table.shape(summary)
        if shape is None:
            return self._undecodable(at)
        guard_end = guards.guard_end(self._table, self.code, at, shape) if shape.may_open else 0
        end = guard_end or at + shape.length
        if not self._claim(at, end):
            return -1
        while True:
            self._marks[at] |= summary
            self._record(at, shape, guard_end != 0)
            at += shape.length
            if at == end:
                break
            summary = self._table.summary(self.code, at)
            shape = self._table.shape(summary)
            assert shape is not None
        if shape.makes_return_site:
            self._marks[end] |= _RETURN_SITE
            return end
        return end if shape.falls_through else -1

    def _claim(self, at: int, end: int) -> bool:
        """Marks the bytes as one instruction's, unless another has some of them."""
        for inner in range(at + 1, end):
            if self._marks[inner] & (_START | _INSIDE):
                self._overlap(at, inner)
                return False
        self._marks[at] |= _START
        for inner in range(at + 1, end):
            self._marks[inner] |= _INSIDE
        return True

    def _record(self, at: int, shape: Shape, guarded: bool) -> None:
        if guarded:
            self._marks[at] |= _GUARDED
        elif shape.indirect:
            self._fault("unguarded-transfer", at, "no cfi_guard checks the target of this transfer")
        if shape.breach is not None:
            self._fault(shape.breach[0], at, shape.breach[1])
        if shape.direct:
            self._branches[self._waiting] = at
            self._waiting += 1

    def _undecodable(self, at: int) -> int:
        try:
            _zydis.decode(self.code, at)
        except EOFError:
            return self._fault("leaves-code", at, "the end of the code cuts this instruction off")
        return self._fault("undecodable", at, "these bytes are reached, but are no instruction")

    def _overlap(self, at: int, inner: int) -> int:
        what = "the magic bytes of a label" if self.is_label(inner) else "a reachable instruction"
        return self._fault("overlap", at, f"overlaps {what} at {self.address + inner:#x}")

    def _fault(self, rule: str, at: int, message: str) -> int:
        self.faults.add(rule, self.address + at, message)
        return -1
