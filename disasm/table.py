"""The shapes seen so far, in a trie over their bytes, so that Zydis decodes each only once.

A decoder reads an instruction's head from left to right, and the head alone fixes the length. So
no head is the start of another, and bytes that begin with a known head have its shape.
"""

from collections.abc import Callable

from occlum_verify.disasm import _zydis
from occlum_verify.disasm.flat import zeros
from occlum_verify.disasm.policy import Policy
from occlum_verify.disasm.shapes import Shape

MAX_SHAPES = 400_000  # below 2**19, so that a summary fits 31 bits
MAX_NODES = 200_000
# A shape's summary holds its length, two of its flags and its number. Most instructions are quiet,
# and their summary spares a visit to the shape, which is seldom in the CPU's cache.
LENGTH, QUIET, MAY_OPEN, _NUMBER_SHIFT = 15, 16, 32, 12  # the bits between are for program.py
_STRIDE = 272  # from node to node; with 256 their busiest edges would share cache sets
_3DNOW = 8  # as Zydis numbers the opcode map 0f 0f


class TableFull(Exception):
    pass


class ShapeTable:
    """For one policy, since a shape holds that policy's judgement of it.

    A summary calls a shape quiet only if `may_skip` agrees.
    """

    def __init__(self, policy: Policy, may_skip: Callable[[Shape], bool] = lambda _: False) -> None:
        self.policy = policy
        self._may_skip = may_skip
        self.shapes: list[Shape | None] = [None]  # no shape has the number 0
        # A node is 256 edges: 0 for none, the next node's first edge, or minus a shape's summary.
        self._edges = zeros("i", _STRIDE * MAX_NODES)
        self._nodes = 1

    def lookup(self, code: bytes, at: int) -> Shape | None:
        """The shape at `at`, if a whole instruction is there."""
        return self.shape(self.summary(code, at))

    def shape(self, summary: int) -> Shape | None:
        number = summary >> _NUMBER_SHIFT
        return self.shapes[number]

    def summary(self, code: bytes, at: int) -> int:
        """The summary of the shape at `at`, or 0."""
        edge, end = 0, at
        while end < len(code):
            byte = code[end]
            edge = self._edges[edge + byte]
            if edge < 0:
                return -edge if at + (-edge & LENGTH) <= len(code) else 0
            if edge == 0:
                return self._learn(code, at)
            end += 1
        return 0

    def _learn(self, code: bytes, at: int) -> int:
        try:
            instruction = _zydis.decode(code, at)
        except EOFError:
            return 0
        # 3DNow! alone puts its opcode after the displacement, so it has no head.
        if instruction is None or instruction.opcode_map == _3DNOW:
            return 0
        shape = Shape(instruction, self.policy)
        head = instruction.head
        node, last = 0, len(head) - 1
        for byte in head[:last]:
            if self._edges[node + byte] == 0:
                if self._nodes == MAX_NODES:
                    raise TableFull
                self._edges[node + byte] = _STRIDE * self._nodes
                self._nodes += 1
            node = self._edges[node + byte]
        if len(self.shapes) > MAX_SHAPES:
            raise TableFull
        flags = MAY_OPEN if shape.may_open else 0
        if shape.quiet and self._may_skip(shape):
            flags |= QUIET
        summary = len(self.shapes) << _NUMBER_SHIFT | flags | shape.length
        self.shapes.append(shape)
        self._edges[node + head[last]] = -summary
        return summary
