"""Asks VEX what a form computes, and returns the answer as plain data.

The form is lifted several times, with telling displacements, immediates and addresses. Each result
is reduced to a sum of registers and a constant under a mask, and one formula must fit them all.
"""

import tempfile
from itertools import product
from typing import Any, NamedTuple

from occlum_verify.disasm._zydis import Instruction
from occlum_verify.disasm.registers import NONE, RIP, UNKNOWN
from occlum_verify.rangeanalysis.effects import OPERAND, plain_prefixes

# On import, PyVEX unpickles a file with a known name from the temporary directory, where anyone
# could have put it. So it gets an empty directory of its own.
with tempfile.TemporaryDirectory() as _private:
    _shared, tempfile.tempdir = tempfile.tempdir, _private
    try:
        import pyvex
        from pyvex import expr, stmt
    finally:
        tempfile.tempdir = _shared

_ARCH: Any = pyvex.ARCH_AMD64
_RAX: int = _ARCH.get_register_offset("rax")  # the general registers follow, in encoding order
_ALL = (1 << 64) - 1
_EXTENSIONS = {f"Iop_{a}Uto{b}" for a, b in product((8, 16, 32), (32, 64))}
_NARROWINGS = {f"Iop_{a}to{b}" for a, b in product((32, 64), (8, 16, 32))}


class _Probe(NamedTuple):
    address: int
    displacement: int
    immediate: int


_PROBES = (
    _Probe(0x7123_4560_1000, 0x1B2C_3D4E_5F60_7153, 0x2A19_0817_2635_4427),
    _Probe(0x0345_6780_2000, -0x3C4D_5E6F_7081_2235, -0x1928_3746_5564_7319),
    _Probe(0x5567_89A0_3000, -0x0F1E_2D3C_4B5A_6961, 0x7172_7374_6576_7778),
    _Probe(0x1789_ABC0_4000, 0x6162_6364_2566_676A, -0x5152_5354_1556_574B),
)


class _Value(NamedTuple):
    """(the sum of each register times its factor, plus `constant`) & `mask`"""

    terms: dict[int, int]
    constant: int
    mask: int


def lift(instruction: Instruction, order: list[int]) -> list[int] | str | None:
    """The fields of an Effect, "disagrees" if VEX contradicts Zydis, or None if it says nothing."""
    written = {operand.register for operand in instruction.operands if operand.written}
    samples: list[tuple[_Probe, dict[int, _Value]]] = []
    for probe in _PROBES:
        code, probe = _encode(instruction, probe)
        block = pyvex.lift(code + b"\x90" * 16, probe.address, _ARCH, max_inst=1, opt_level=1)
        if block.jumpkind == "Ijk_NoDecode":
            return None
        results = _evaluate(block, explicit_load=instruction.mnemonic not in ("pop", "leave"))
        if block.size != len(code) or not results.keys() <= written:
            return "disagrees"
        samples.append((probe, results))
    useful = [r for r, v in samples[0][1].items() if UNKNOWN not in v.terms or v.mask != _ALL]
    if len(useful) != 1 or any(useful[0] not in results for _, results in samples):
        return None
    values = [(probe, results[useful[0]]) for probe, results in samples]
    fit = _fit(values)
    if fit is None:
        return None
    constant, by_displacement, by_immediate, bits, masked, relative = fit
    terms = values[0][1].terms
    if relative:  # a lea from %rip: the analysis knows the address, so VEX need only confirm it
        exact = not terms and (constant, by_displacement, bits) == (len(code), 1, 64)
        exact = exact and instruction.address_width == 64
        terms, constant, by_displacement = {OPERAND if exact else UNKNOWN: 1}, 0, 0
        bits = min(bits, instruction.address_width)
    rest = [constant, by_displacement, by_immediate, bits, masked, relative]
    return [order.index(useful[0]), *_sum(terms, order), *rest]


def _encode(instruction: Instruction, probe: _Probe) -> tuple[bytes, _Probe]:
    """The instruction with the probe's numbers, cut to size, and only the prefixes that count."""
    prefixes = instruction.prefixes
    code = plain_prefixes(instruction).removesuffix(b"\x48")
    code += prefixes[-1:] if prefixes and prefixes[-1] & 0xF0 == 0x40 else b""
    code += instruction.head[len(prefixes) :]
    numbers = []
    # `mov moffs` is the one form whose length an address-size prefix changes, and VEX misreads it.
    moffs = instruction.mnemonic == "mov" and instruction.opcode == 0xA1
    sizes = 8 if moffs else instruction.displacement_size, instruction.immediate_size
    for number, size in zip(probe[1:], sizes, strict=True):
        field = number.to_bytes(8, "little", signed=True)[:size]
        numbers.append(int.from_bytes(field, "little", signed=True))
        code += field
    return code, _Probe(probe.address, *numbers)


def _evaluate(block: Any, explicit_load: bool) -> dict[int, _Value]:
    """What the block leaves in each general register that it writes."""
    temporaries: dict[int, _Value] = {}
    results: dict[int, _Value] = {}

    def value(node: Any) -> _Value:
        ones = (1 << node.result_size(block.tyenv)) - 1
        unknown = _Value({UNKNOWN: 1}, 0, ones)
        if isinstance(node, expr.Const):
            return _Value({}, node.con.value, _ALL)
        if isinstance(node, expr.RdTmp):
            return temporaries.get(node.tmp, unknown)
        if isinstance(node, expr.Load):
            return _Value({OPERAND: 1}, 0, ones) if explicit_load else unknown
        if isinstance(node, expr.Get):
            register, byte = divmod(node.offset - _RAX, 8)
            if byte == 0 and 0 <= register < RIP and register not in results:
                return _Value({register: 1}, 0, ones)
        if isinstance(node, expr.Unop) and node.op in _EXTENSIONS | _NARROWINGS:
            inner = value(node.args[0])
            return inner._replace(mask=inner.mask & ones)
        if isinstance(node, expr.Binop):
            return _combine(node.op, value(node.args[0]), value(node.args[1])) or unknown
        return unknown

    for statement in block.statements:
        if isinstance(statement, stmt.WrTmp):
            temporaries[statement.tmp] = value(statement.data)
        elif isinstance(statement, stmt.Put) and 0 <= statement.offset - _RAX < 8 * RIP:
            whole = statement.data.result_size(block.tyenv) == 64
            result = value(statement.data) if whole else _Value({UNKNOWN: 1}, 0, _ALL)
            results[(statement.offset - _RAX) // 8] = result
    return results


def _combine(operation: str, a: _Value, b: _Value) -> _Value | None:
    if operation in ("Iop_And32", "Iop_And64") and not b.terms:
        return a._replace(mask=a.mask & b.constant & b.mask)
    if a.mask != _ALL or b.mask != _ALL:
        return None
    if operation == "Iop_Shl64" and not b.terms:
        terms = {register: factor << b.constant for register, factor in a.terms.items()}
        return _Value(terms, a.constant << b.constant, _ALL)
    if operation in ("Iop_Add64", "Iop_Sub64") and UNKNOWN not in a.terms | b.terms:
        sign = 1 if operation == "Iop_Add64" else -1
        terms = {r: a.terms.get(r, 0) + sign * b.terms.get(r, 0) for r in a.terms | b.terms}
        return _Value({r: f for r, f in terms.items() if f}, a.constant + sign * b.constant, _ALL)
    return None


def _fit(values: list[tuple[_Probe, _Value]]) -> tuple[int, int, int, int, int, int] | None:
    """The first formula, with a small constant, that gives every one of the values."""
    terms = values[0][1].terms
    for bits, masked, *factors in product((64, 32, 16, 8), (0, 1), (0, 1), (0, 1), (0, 1, -1)):
        ones = (1 << bits) - 1
        rests = [v.constant - sum(map(int.__mul__, factors, probe)) for probe, v in values]
        constant = ((rests[0] + 128) & ones) - 128
        fits = constant < 128
        for (probe, value), rest in zip(values, rests, strict=True):
            mask = ones & probe.immediate if masked else ones
            fits = fits and value.terms == terms and (rest - constant) & ones == 0
            # VEX folds the mask of a constant into it.
            fits = fits and (value.mask == mask if terms else value.constant & value.mask <= ones)
        if fits and (terms or not masked):
            return constant, factors[1], factors[2], bits, masked, factors[0]
    return None


def _sum(terms: dict[int, int], order: list[int]) -> tuple[int, int, int]:
    """The terms as `base + index*scale`, in the form's register numbers."""
    numbers = {register: place for place, register in enumerate(order)} | {OPERAND: OPERAND}
    if terms.keys() <= numbers.keys():
        parts = sorted(
            (factor != 1, numbers[register], factor) for register, factor in terms.items()
        )
        base = parts.pop(0)[1] if parts and not parts[0][0] else NONE
        if not parts:
            return base, NONE, 1
        if len(parts) == 1 and -1 <= parts[0][2] <= 9:
            return base, parts[0][1], parts[0][2]
    return UNKNOWN, NONE, 1
