"""The property that lets one approval stand for every layout.

A layout that the loader's core makes of an approved file, wrapped as a file with no table, is
approved too. And the verifier sees the same instructions in it, which lead to the same places.
"""

import functools
import random
from collections.abc import Callable

from occlum_verify.disasm.policy import LABEL_SIZE
from occlum_verify.disasm.registers import RIP
from occlum_verify.verifier.pieces import instructions
from occlum_verify.verifier.stages import check
from tests.core import binding
from tests.signing import support
from tests.support import elf

PAGE, INT3 = elf.PAGE, b"\xcc"


@functools.cache
def _trust():
    return binding.Trust(support.ALICE_PEM)


@functools.cache
def _is_relative(shape) -> bool:
    return any(operand.base == RIP for operand in shape.instruction.operands)


class Original:
    """A file with a table. `outcome` is the verifier's, of it or of its code with a true table."""

    def __init__(self, data: bytes, outcome=None):
        self.data = data
        self.outcome = outcome or check(data)
        assert not self.outcome.faults, self.outcome.faults[:3]

    @functools.cached_property
    def pieces(self) -> binding.Pieces:
        status, image = _trust().check(
            support.forge(self.data, policy=2), policies=binding.EVERYTHING
        )
        assert status == "ok", status
        return binding.Pieces(image)

    def draw(self, seed) -> binding.Layout:
        """By the core's own function, up to 1 MiB below the home."""
        assert self.pieces.status == "ok", self.pieces.status
        rng = random.Random(seed)
        size = _pages(self.pieces.copy_size) + PAGE * rng.randrange(2)
        for _ in range(8):
            distance = -size - PAGE * rng.randrange(1 << rng.randrange(9))
            layout = self.pieces.layout(rng.getrandbits(64), distance, size)
            if layout.status != "draw-again":
                break
        assert layout.status == "ok", layout.status
        return layout

    def fault(self, seed) -> str:
        """What is wrong with a random layout, if anything."""
        layout = self.draw(seed)
        return self.fault_of(layout.home, layout.copy, layout.distance, layout.moved)

    def fault_of(self, home: bytes, copy: bytes, distance: int, moved: Callable[[int], int]) -> str:
        """`copy` runs at `distance` from the home, and `moved` says where an offset went."""
        outcome = check(self._wrapped(copy.ljust(-distance, INT3) + home, -distance))
        if outcome.faults:
            return f"rejected: {outcome.faults[0]}"
        seen = {at + distance: each for at, each in _meanings(outcome.program, distance)}
        return _difference(self.outcome.program, seen, moved)

    def _wrapped(self, code: bytes, shift: int) -> bytes:
        """With the data as far from the home as it was."""
        layout = self.outcome.layout
        shift -= layout.code.vaddr
        loads = [each for each in layout.headers if each.type == elf.PT_LOAD]
        profile = "vault" if layout.policy.vault else "gs2"
        image = elf.Image.of(code, profile, e_entry=layout.entry + shift)
        image.code.vaddr = 0
        image.segments[1:2] = [
            elf.Segment(elf.PT_LOAD, each.flags, each.vaddr + shift, b"", each.memsz)
            for each in loads[1:]
        ]
        return bytes(image)


def _pages(size: int) -> int:
    return size + -size % PAGE


def _meanings(program, start=0):
    """Each instruction as its bytes less any distance, where that leads, and if it is a branch."""
    code = program.code
    for at, shape in instructions(program):
        end = at + shape.length
        if shape.direct:
            yield at, (code[at : end - shape.immediate_size], start + shape.target(code, at), True)
        elif _is_relative(shape):
            field = end - shape.immediate_size - 4
            rest = code[at:field] + code[field + 4 : end]
            yield at, (rest, start + end + shape.displacement(code, at), False)
        else:
            yield at, (code[at:end], None, False)


def _difference(program, seen: dict, moved: Callable[[int], int]) -> str:
    for at, (text, target, is_branch) in _meanings(program):
        if program.is_label(at):
            stub = seen.pop(at, (b"",))[0][:4], seen.pop(at + LABEL_SIZE, None)
            if stub != (elf.MAGIC, (b"\xe9", moved(at) + LABEL_SIZE, True)):
                return f"the home of the label at {at:#x} holds {stub}"
            spoilt = text[:3] + b"\0" + text[4:], None, False
            if seen.pop(moved(at), spoilt) != spoilt:  # only a direct path reaches this one
                return f"the label at {at:#x} is not spoilt in its copy"
            continue
        expected = text, moved(target) if is_branch else target, is_branch
        if (found := seen.pop(moved(at), None)) != expected:
            return f"the instruction at {at:#x} is {found} in its copy, and not {expected}"
    return f"{len(seen)} instructions are new, one at {min(seen):#x}" if seen else ""
