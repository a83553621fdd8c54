"""The VEX IR of an instruction, with names in place of its displacement, immediate and address.

VEX lifts only bytes. So the instruction is lifted, unoptimised, with each of several sets of
numbers. The results must be one tree but for their constants. A constant that differs between them
gets the first formula that gives it in every one, or else stands for any value at all.
"""

import re
from functools import cache
from typing import NamedTuple

import iced_x86 as iced

from occlum_verify.crosscheck._libraries import pyvex

# Where the instruction ends, its displacement and its immediate. Each is cut to its field's size.
_SAMPLES = (
    (0x7654_3210_F000, 0x1122_3344_5566_7719, 0x0A1B_2C3D_4E5F_6127),
    (0x0000_0040_1000, -0x2233_4455_6677_1135, -0x1B2C_3D4E_5F60_7243),
    (0x7000_0001_0000, 0, -1),
    (0x1234_5678_9000, -1, 0),
    (0x7FFF_FFFF_0000, "least", "greatest"),
    (0x0000_7FFF_F000, "greatest", "least"),
    (0x2000_0010_1000, 0x10008, -8),
)
FORMULAS = {
    "displacement": lambda n: n.displacement,
    "immediate": lambda n: n.immediate,
    "end": lambda n: n.end,
    "start": lambda n: n.end - n.length,
    "target": lambda n: n.end + n.immediate,
}


class Numbers(NamedTuple):
    end: int
    displacement: int
    immediate: int
    length: int


class Unlifted(Exception):
    """VEX does not know the instruction, or reads another length."""


def decode(code):
    """What iced-x86 reads, and where in it the displacement and the immediate are."""
    decoder = iced.Decoder(64, code + bytes(15), iced.DecoderOptions.MPX)
    instruction = decoder.decode()
    return instruction, decoder.get_constant_offsets(instruction)


def _fields(code):
    """Where the displacement and the immediate are."""
    _, at = decode(code)
    places = (
        (at.displacement_offset, at.displacement_size),
        (at.immediate_offset, at.immediate_size),
    )
    return [slice(start, start + size) for start, size in places]


def field_sizes(code):
    return [len(code[field]) for field in _fields(code)]


def own_numbers(code):
    return [int.from_bytes(code[field], "little", signed=True) for field in _fields(code)]


def samples(code, keep_immediate=False):
    """The instruction with each set of numbers in it, and those numbers."""
    fields, sample = _fields(code)[: 2 - keep_immediate], bytearray(code)
    for end, *wanted in _SAMPLES:
        for field, number in zip(fields, wanted, strict=False):
            sample[field] = _field(number, len(code[field]))
        yield bytes(sample), Numbers(end, *own_numbers(bytes(sample)), len(code))


def _field(number, size):
    half = (1 << 8 * size) // 2
    number = {"least": -half, "greatest": half - 1}.get(number, number)
    return (number % (1 << 8 * size)).to_bytes(size, "little")


@cache
def lift(code, keep_immediate=False):
    """Statements, as tuples that begin with their kind. The last says where execution goes on."""
    codes, numbers = zip(*samples(code, keep_immediate), strict=True)
    return _common(list(map(tree, codes, numbers)), numbers)


def tree(code, numbers):
    start = numbers.end - len(code)
    try:
        block = pyvex.lift(code + b"\x90" * 16, start, pyvex.ARCH_AMD64, max_inst=1, opt_level=-1)
    except pyvex.PyVEXError as error:
        raise Unlifted(code.hex()) from error
    if block.jumpkind == "Ijk_NoDecode" or block.size != len(code):
        raise Unlifted(code.hex())
    read = _Reader(block.tyenv)
    statements = [part for each in block.statements for part in read.statement(each)]
    return (*statements, ("next", read.expression(block.next), block.jumpkind))


def _common(trees, numbers):
    first = trees[0]
    if all(each == first for each in trees):
        return first
    if not all(isinstance(each, tuple) and len(each) == len(first) for each in trees):
        raise Unlifted("its numbers change what VEX makes of it")
    if not all(each[:2] == ("constant", first[1]) for each in trees):
        return tuple(_common(parts, numbers) for parts in zip(*trees, strict=True))
    bits = first[1]
    for name, formula in FORMULAS.items():
        if all((formula(n) - t[2]) % (1 << bits) == 0 for t, n in zip(trees, numbers, strict=True)):
            return "number", bits, name
    return "any", bits


class _Reader:
    """An expression is its kind, its width in bits, and its parts."""

    def __init__(self, types):
        self._types = types

    def expression(self, node):
        bits, kind = node.result_size(self._types), node.tag.removeprefix("Iex_")
        if kind == "Const" and isinstance(node.con.value, int) and bits <= 64:
            return "constant", bits, node.con.value
        if kind == "RdTmp":
            return "temporary", bits, node.tmp
        if kind == "Get":
            return "get", bits, node.offset
        if kind == "Load":
            return "load", bits, self.expression(node.addr)
        if kind in ("Unop", "Binop"):
            return "operation", bits, node.op[4:], *map(self.expression, node.args)
        assert all(part.tag != "Iex_Load" for part in node.child_expressions), "the IR is flat"
        return "any", bits

    def statement(self, node):
        kind, read = node.tag.removeprefix("Ist_"), self.expression
        if kind == "WrTmp":
            yield "set", node.tmp, read(node.data)
        elif kind == "Put":
            yield "put", node.offset, read(node.data)
        elif kind == "Store":
            yield "store", read(node.addr), read(node.data)
        elif kind == "Exit":
            if node.jumpkind == "Ijk_Boring":  # any other is a fault, which ends the run
                yield "exit", read(node.guard), ("constant", 64, node.dst.value)
        elif kind == "CAS":
            halves = 1 if node.dataHi is None else 2
            yield "touch", read(node.addr), halves * read(node.dataLo)[1] // 8, None
        elif kind == "LoadG":
            size = int(re.search(r"\d+", node.cvt)[0]) // 8
            yield "touch", read(node.addr), size, read(node.guard)
        elif kind == "StoreG":
            yield "touch", read(node.addr), read(node.data)[1] // 8, read(node.guard)
        elif kind == "Dirty":
            if node.mSize:
                yield "touch", read(node.mAddr), node.mSize, read(node.guard)
        else:
            assert kind in ("NoOp", "IMark", "AbiHint", "MBE", "PutI"), kind
