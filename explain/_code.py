"""The decoded program and the finished analysis, seen by someone who explains them.

Positions count from the start of the code, as they do in `Program`.
"""

import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from occlum_verify.disasm import _zydis, policy
from occlum_verify.disasm.program import Program
from occlum_verify.disasm.registers import RIP
from occlum_verify.disasm.shapes import Shape
from occlum_verify.explain._symbols import Symbols
from occlum_verify.rangeanalysis.fixpoint import Analysis
from occlum_verify.rangeanalysis.intervals import Interval
from occlum_verify.rangeanalysis.state import State

_LONGEST_INSTRUCTION = 15
_WINDOW_BITS = 9  # a replay keeps the states of this aligned stretch of code only


class OutOfWork(Exception):
    """The budget for explanations is spent."""


class _Enough(Exception):
    pass


class Code:
    """`work` bounds the steps that replays and searches may take, over all findings."""

    def __init__(
        self,
        rules: policy.Policy,
        program: Program,
        analysis: Analysis,
        symbols: Symbols,
        work: int,
    ) -> None:
        self.policy = rules
        self.program, self.analysis, self.symbols = program, analysis, symbols
        self._work = work
        self._facts: dict[int, list[tuple[int, Interval]]] = {}

    def spend(self, steps: int) -> None:
        self._work -= steps
        if self._work < 0:
            raise OutOfWork

    def instructions(self, start: int, end: int) -> Iterator[tuple[int, Shape]]:
        """Those that are reachable."""
        shape_at = self.program.shape_at
        while start < end:
            shape = shape_at(start)
            if shape is not None:
                yield start, shape
            start += 1 if shape is None else shape.length

    def text(self, at: int) -> str:
        program = self.program
        if program.is_label(at) and at + policy.LABEL_SIZE <= program.size:
            return "cfi_label"
        text = _zydis.text(program.code, at, program.address + at)
        if text is None:
            return ".byte " + ", ".join(f"{byte:#04x}" for byte in program.code[at : at + 4])
        shape = program.shape_at(at)
        if shape is not None and shape.instruction.mnemonic in ("jmp", "call") and "*" not in text:
            if shape.instruction.operands[0].kind != "relative":
                text = re.sub(r"\b(jmp|call)q? ", r"\1 *", text)  # as the assembler has it
        if shape is not None and shape.direct:
            target = shape.target(program.code, at)
            if name := self.name(target):
                text += f" <{name}>"
        elif shape is not None and any(each.base == RIP for each in shape.instruction.operands):
            # Zydis prints the address that results, which would read as an absolute one.
            distance = shape.displacement(program.code, at)
            address = f"{(program.address + at + shape.length + distance) % (1 << 64):#x}"
            relative = re.sub(rf"(?<![$\w]){address}\b", f"{distance:#x}(%rip)", text, count=1)
            text = text if relative == text else f"{relative}  # {address}"
        return text

    def name(self, at: int) -> str | None:
        """Such as "main+0x14"."""
        address = self.program.address + at
        symbol = self.symbols.at(address)
        if symbol is None:
            return None
        return symbol.name + (f"+{address - symbol.start:#x}" if address != symbol.start else "")

    def next_label(self, at: int) -> int:
        """The first label at or after `at`, or the code's size."""
        found = self.program.code.find(policy.MAGIC, at)
        return self.program.size if found < 0 else found

    def previous(self, at: int) -> tuple[int, Shape] | None:
        """The instruction that ends at `at`, whether or not it falls through."""
        for start in range(at - 1, max(at - _LONGEST_INSTRUCTION, 0) - 1, -1):
            shape = self.program.shape_at(start)
            if shape is not None:
                return (start, shape) if start + shape.length == at else None
        return None

    def predecessors(self, at: int) -> Iterator[int]:
        before = self.previous(at)
        if before is not None and (before[1].falls_through or before[1].makes_return_site):
            yield before[0]
        if self.program.starts_block(at):
            first, following = self._branches
            source = first[at]
            while source:
                self.spend(1)
                yield source - 1
                source = following[source - 1]

    @cached_property
    def _branches(self) -> "tuple[array[int], array[int]]":
        """For each target a linked list of its branches, each stored as its position plus 1."""
        size, code = self.program.size, self.program.code
        first, following = array("i", [0]) * size, array("i", [0]) * size
        for at, shape in self.instructions(0, size):
            if shape.direct and 0 <= (target := shape.target(code, at)) < size:
                following[at], first[target] = first[target], at + 1
        return first, following

    def before(self, at: int) -> State:
        """What is known before a reachable instruction. Valid until the next state is asked for."""
        if at not in self._facts:
            self._replay(at)
        state = self.analysis.machine.state
        state.forget(-1)
        for key, fact in self._facts.get(at, ()):
            state.learn(key, fact)
        self.spend(1 + state.count)
        return state

    def after(self, at: int) -> State:
        state, shape = self.before(at), self.program.shape_at(at)
        assert shape is not None
        self.analysis.machine.step(shape, at)
        return state

    def _replay(self, wanted: int) -> None:
        self.spend(1)  # so that nothing is scanned once the budget is gone
        start = wanted
        while start > 0 and not self.program.starts_block(start):
            start -= 1
        self.spend((wanted - start) // 4)
        state = self.analysis.machine.state

        def visit(at: int) -> None:
            if at >> _WINDOW_BITS > wanted >> _WINDOW_BITS:
                raise _Enough
            if at > start and self.program.starts_block(at):
                return  # the state on the way out, which is not the next block's own
            if at >> _WINDOW_BITS == wanted >> _WINDOW_BITS:
                keys = [state.keys[number] for number in range(state.count)]
                self.spend(1 + len(keys))
                self._facts[at] = [(key, state.get(key)) for key in keys]

        with suppress(_Enough):
            self.analysis.replay(start, visit)
