"""Compares all that is allowed with iced-x86: python -m tests.assurance.decoders.sweep"""

import argparse
import random
import sys
from itertools import product

from occlum_verify.disasm import _zydis
from occlum_verify.disasm.policy import GS_1, GS_2, MPX_1
from occlum_verify.disasm.shapes import Shape
from tests.assurance.decoders import encodings, second_decoder
from tests.assurance.decoders.encodings import PREFIXES, REX, TAIL, forms
from tests.assurance.decoders.tally import Tally

# The addressing bytes are read alike for all opcodes, so one of each sort stands for them.
_ADDRESSING_SAMPLES = (
    *("lea", "mov", "pop", "push", "bt", "bndcl", "nop", "fld"),
    *("pshufb", "pextrd", "vaddps", "vblendvps", "andn"),
)


def _part(items, share, rng):
    return (item for item in items if share >= 1 or rng.random() < share)


def opcodes(rng, share):
    """Every opcode, with every selecting prefix and every ModRM byte."""
    for stem in encodings.stems():
        start = bytes(stem)[:-2]
        for modrm in rng.sample(range(256), max(1, round(256 * share))):
            yield start + bytes((modrm,))


def prefixes(rng, share):
    """Every form behind every one or two legacy prefixes, and behind a REX prefix out of place."""
    singles = [bytes((prefix,)) for prefix in PREFIXES]
    pairs = [a + b for a, b in product(singles, repeat=2)]
    runs = singles + pairs + [b"\x48" + prefix for prefix in (b"", *singles)]
    for form in forms():
        for run in rng.sample(runs, max(1, round(len(runs) * share))):
            yield run + bytes(rng.choice(form.examples))


def registers(rng, share):
    """Every form with random registers, addressing and runs of up to 12 prefixes."""
    for form in forms():
        for _ in range(max(2, round(40 * share))):
            length = rng.choice((0, 0, 1, 2, 3, rng.randrange(13)))
            run = rng.choices(rng.sample(PREFIXES, 2), k=length)
            yield bytes(form.instance(rng, rng.choice((bytes(run), bytes(run), b"\x65\x67"))))


def addressing(rng, share, mnemonics=_ADDRESSING_SAMPLES):
    """Every ModRM and SIB byte and their extension bits, in both address sizes."""
    for name in mnemonics:
        example = next(e for f in forms() if f.mnemonic == name for e in f.examples if _modrm(e))
        choices = product((b"", b"\x65\x67"), range(4), range(3), range(8))
        for run, xb, mod, rm in choices:
            modrm = mod << 6 | example.modrm & 0x38 | rm
            base = example._replace(prefixes=run + example.prefixes, rxb=xb, modrm=modrm)
            for sib in _part(range(256) if rm == 4 else (0,), share, rng):
                yield bytes(base._replace(sib=sib))


def _modrm(encoding):
    """Whether the example has a ModRM byte that names memory."""
    head = encodings.allowed(bytes(encoding) + bytes(TAIL)).head
    return encoding.modrm < 0xC0 and len(head) >= len(bytes(encoding)) - 1


def other_spaces(rng, share):
    return _part(encodings.other_spaces(), share, rng)


def noise(rng, share):
    """Random bytes, behind a few random prefixes."""
    for _ in range(round(300_000 * share)):
        run = bytes(rng.choices(PREFIXES + REX, k=rng.randrange(4)))
        yield run + rng.choice((b"", b"\x0f", b"\xc4", b"\xc5")) + rng.randbytes(5)


LAYERS = {f.__name__: f for f in (opcodes, prefixes, registers, addressing, other_spaces, noise)}


def sweep(candidates, rng, tally):
    seen = set()
    for start in candidates:
        tally.counts["byte strings tried"] += 1
        code = start + rng.randbytes(TAIL + 1)
        instruction = _zydis.decode(code, 0)
        if instruction is None or instruction.head in seen:
            continue
        seen.add(instruction.head)
        shapes = [s for p in (GS_1, MPX_1) if (s := Shape(instruction, p)).breach is None]
        # The profiles read an instruction alike, but for the parts of their guards.
        readings = [(s, False) for s in (shapes if shapes and shapes[-1].role else shapes[:1])]
        if (shape := Shape(instruction, GS_2)).breach is None:
            readings.append((shape, True))
        tally.counts["allowed encodings compared"] += bool(readings)
        for shape, split in readings:
            for mode, topic, ours, theirs in second_decoder.disagreements(shape, code, split):
                tally.disagree(code, topic, f"we say {ours}, iced-x86 ({mode}) says {theirs}")
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--share", type=float, default=1, help="of the full sweep")
    options = parser.parse_args()
    rng, tally = random.Random(options.seed), Tally()
    tally.counts["forms"] = len(forms())
    for name, layer in LAYERS.items():
        before = tally.counts["allowed encodings compared"]
        sweep(layer(rng, options.share), rng, tally)
        print(f"{name}: {tally.counts['allowed encodings compared'] - before:,} allowed")
    return tally.report()


if __name__ == "__main__":
    sys.exit(main())
