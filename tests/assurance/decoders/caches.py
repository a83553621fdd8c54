"""Compares the caches with fresh decodes and lifts: python -m tests.assurance.decoders.caches"""

import argparse
import json
import random
import sys
from functools import cache
from itertools import product
from pathlib import Path

from occlum_verify.disasm import _zydis
from occlum_verify.disasm.policy import GS_1, POLICIES
from occlum_verify.disasm.registers import NONE
from occlum_verify.disasm.shapes import Shape
from occlum_verify.disasm.table import ShapeTable
from occlum_verify.rangeanalysis import effects, vex
from tests.assurance.decoders import encodings, fresh_lift, sweep
from tests.assurance.decoders.encodings import PREFIXES, TAIL, edge_number, filled, forms
from tests.assurance.decoders.tally import Tally

# A table fills these in when it takes a shape, and the analysis when it first meets it.
_NOT_DECODED = ("number", "effect")


@cache
def _fields(kind):
    return [name for name in dir(kind) if name[0] != "_" and not callable(getattr(kind, name))]


def contents(value):
    """Every field of a shape, and of all that it holds, as plain data."""
    if isinstance(value, tuple):
        return [contents(part) for part in value]
    if isinstance(value, int | str | bytes | None):
        return value
    names = getattr(value, "__dict__", None) or _fields(type(value))
    return {n: contents(getattr(value, n)) for n in names if n not in _NOT_DECODED}


def check_shapes(rng, share, tally):
    """Teaches a table each head with one displacement and immediate, and asks with others."""
    for policy in POLICIES.values():
        table, heads = ShapeTable(policy), []
        for start in _starts(rng, share):
            code = start + rng.randbytes(TAIL)
            if shape := table.lookup(code, 0):
                heads.append(shape.instruction)
            _compare_shape(table, code, tally)
        for instruction in heads:
            code = filled(instruction, rng)
            _compare_shape(table, code, tally)
            _compare_shape(table, code[: rng.randrange(len(code))], tally)
            # A near miss walks most of the way down the same branch of the table.
            wrong = bytearray(code + rng.randbytes(TAIL))
            wrong[rng.randrange(len(instruction.head))] ^= 1 << rng.randrange(8)
            _compare_shape(table, bytes(wrong), tally)
    return tally


def _starts(rng, share):
    """Allowed instructions, and some that are not: a table holds those too."""
    for form in rng.sample(forms() * 3, round(3 * len(forms()) * share)):
        yield bytes(form.instance(rng, bytes(rng.choices(PREFIXES, k=rng.randrange(3)))))
    yield from sweep.noise(rng, share / 30)
    for _ in range(round(3000 * share)):  # 3DNow!, EVEX, XOP, and two immediates
        yield rng.choice((b"\x0f\x0f", b"\x62\xf1", b"\x8f\xe8", b"\xc8", b"\x66\x0f\x78"))


def _compare_shape(table, code, tally):
    tally.counts["lookups compared with a fresh decode"] += 1
    cached = table.lookup(b"\x90" + code, 1)
    try:
        instruction = _zydis.decode(code, 0)
    except EOFError:
        instruction = None
    if instruction is None:
        assert cached is None, f"{code.hex()} is no instruction, but has a shape"
        return
    fresh = Shape(instruction, table.policy)
    if cached is None:
        if fresh.breach is None:
            tally.disagree(code, "cached shape", "allowed, but the table has no shape for it")
    elif fresh.breach is not None:
        if (cached.breach, cached.length) != (fresh.breach, fresh.length):
            tally.disagree(code, "cached shape", f"{cached.breach} is not {fresh.breach}")
    elif (ours := _named_less(cached)) != (theirs := _named_less(fresh)):
        tally.disagree(code, "cached shape", f"{ours} is not {theirs}")


def _named_less(shape):
    """Some blends name a vector register in their immediate. No rule asks which."""
    found = contents(shape)
    for operand in found["instruction"]["operands"]:
        if operand["name"][1:3] == "mm":
            operand["name"] = operand["name"][:3]
    return found


def value_encodings(rng, share):
    """Each allowed encoding that yields a value: every size prefix, REX, ModRM and lea's SIB."""
    stems = {
        (example.opcode_map, example.opcode)
        for form in forms()
        for example in form.examples
        if effects.yields_value(encodings.allowed(bytes(example) + bytes(TAIL)))
    }
    runs = (b"", b"\x66", b"\x67", b"\x66\x67", b"\x65", b"\x65\x67", b"\x65\x66\x67")
    for (opcode_map, opcode), run, rex in product(sorted(stems), runs, (b"", *range(0x40, 0x50))):
        start = run + bytes((rex,) if rex else ()) + b"\x0f" * opcode_map + bytes((opcode,))
        for modrm in rng.sample(range(256), max(2, round(256 * share))):
            indexed = opcode == 0x8D and modrm & 7 == 4 and modrm < 0xC0 and b"\x65" not in run
            for sib in range(256) if indexed else (rng.choice((0x25, rng.randrange(256))),):
                instruction = encodings.allowed(start + bytes((modrm, sib)) + bytes(TAIL))
                if instruction and effects.yields_value(instruction):
                    yield instruction
            if instruction and len(instruction.head) == len(start):
                break  # there is no ModRM byte


def check_forms(rng, share, lifts, tally):
    """Every form is stored. Of each form some encodings, `lifts` in all, are lifted afresh."""
    stored = json.loads(Path(effects.FORMS_FILE).read_text())
    samples = {}
    for instruction in value_encodings(rng, share):
        tally.counts["value-yielding encodings looked up in forms.json"] += 1
        form = effects.form_of(instruction)[0]
        if form not in stored:
            tally.disagree(filled(instruction, rng), "stored form", f"{form!r} is missing")
        samples.setdefault(form, []).append(filled(instruction, rng))
    tally.counts["value-yielding forms"] = len(samples)
    names = rng.sample(sorted(samples), len(samples))
    for number in range(lifts):
        code = rng.choice(samples[names[number % len(names)]])
        _compare_lift(filled(_zydis.decode(code, 0), rng), stored, rng, tally)
    return tally


def _compare_lift(code, stored, rng, tally):
    instruction = _zydis.decode(code, 0)
    form, order = effects.form_of(instruction)
    tally.counts["encodings lifted afresh"] += 1
    fresh = json.loads(json.dumps(vex.lift(instruction, order)))
    if fresh != stored.get(form) or fresh == "disagrees":
        tally.disagree(code, "stored form", f"{stored.get(form)} is stored, VEX says {fresh}")
    effect, shape = effects.effect_of(instruction), Shape(instruction, GS_1)
    if effect.register == NONE:
        return
    registers = [edge_number(rng, 64) for _ in range(16)]
    address, loaded = rng.getrandbits(46), rng.getrandbits(64)
    after = fresh_lift.registers_after(code, address, registers, loaded)
    if after is not None:
        tally.counts["effects compared with a concrete run of VEX's lift"] += 1
        result = after[effect.register]
        if not fresh_lift.effect_allows(effect, shape, code, address, registers, loaded, result):
            tally.disagree(code, "effect", f"{contents(effect)} on {registers}: not {result}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lifts", type=int, default=20_000)
    options = parser.parse_args()
    rng, tally = random.Random(options.seed), Tally()
    check_shapes(rng, 1, tally)
    check_forms(rng, 1, options.lifts, tally)
    return tally.report()


if __name__ == "__main__":
    sys.exit(main())
