"""An endless stream of distinct programs, each with the verifier's verdict.

A generated program is repaired until the verifier approves it. Then its slots become accesses that
go as far as the verifier's own facts allow, or a little farther, so that a fact that is wrong by
one byte shows as an escape; or they use a register that it holds to be control. Last, bytes of
what was approved are changed at random.
"""

import random
from bisect import bisect_right
from typing import NamedTuple

from occlum_verify.disasm.faults import Faults
from occlum_verify.disasm.registers import NONE, canonical
from occlum_verify.rangeanalysis import intervals
from occlum_verify.rangeanalysis.fixpoint import Analysis
from occlum_verify.verifier.stages import check
from tests.assurance.closed_loop.encode import RSP, Memory, link, op
from tests.assurance.closed_loop.generate import PROBES, SLOT, Generator
from tests.assurance.closed_loop.generate_split import RET, SplitGenerator
from tests.assurance.closed_loop.generate_vault import VaultGenerator
from tests.assurance.closed_loop.harness import DATA_SIZE, PROFILES
from tests.support import elf

GUARD = 4096
_GENERATORS = {"gs2": SplitGenerator, "vault": VaultGenerator}
_REPAIRS, _PROBINGS, _MUTATIONS = 2, 2, 2


class Candidate(NamedTuple):
    profile: str
    code: bytes
    origin: str
    starts: list[int] | None  # of the instructions that the verifier saw; None if it rejected them
    quick: bool = False  # whether the quick analysis approved it
    doubted: bool = False  # whether the full one would then not have

    @property
    def file(self):
        return elf.wrap(self.code, self.profile, data_size=DATA_SIZE)


def judge(profile, code, origin="given"):
    """The Candidate, and the verifier's Outcome, whose analysis is the full one."""
    candidate = Candidate(profile, code, origin, None)
    outcome = check(candidate.file)
    if outcome.faults or outcome.omitted:
        return candidate, outcome
    starts = list(filter(outcome.program.shape_at, range(len(code))))
    if outcome.analysis.quick:
        full = Analysis(outcome.program, outcome.layout, faults := Faults(), False)
        candidate = candidate._replace(quick=True, doubted=bool(faults.kept))
        outcome = outcome._replace(analysis=full)
    return candidate._replace(starts=starts), outcome


def candidates(seed, profiles=PROFILES):
    rng, seen = random.Random(seed), set()
    generators = {each: _GENERATORS.get(each, Generator)(rng) for each in profiles}
    while True:
        for profile, generator in generators.items():
            for candidate in _family(generator, profile, rng):
                if (key := hash(candidate[:2])) not in seen:
                    seen.add(key)
                    yield candidate


def _family(generator, profile, rng):
    pieces = generator.program(profile)
    for attempt in range(1 + _REPAIRS):
        code, starts = link(pieces)
        best, outcome = judge(profile, code, "repaired" if attempt else "generated")
        yield best
        if best.starts:
            break
        for fault in outcome.faults:
            place = bisect_right(starts, (fault.address or 0) - elf.CODE) - 1
            if 0 < place < len(pieces) - 1:
                pieces[place] = [SLOT]
    else:
        return
    claims, controls = _claims(best, outcome, generator, rng)
    probes = [_probed(code, *rng.choice(claims), rng) for _ in range(_PROBINGS if claims else 0)]
    if controls:
        probes.append(_control_probed(code, *rng.choice(controls), rng))
    for probe in probes:
        probed, _ = judge(profile, probe, "probed")
        yield probed
        best = probed if probed.starts else best
    for _ in range(_MUTATIONS):
        yield judge(profile, _mutated(best.code, rng), "mutated")[0]


def _claims(candidate, outcome, generator, rng):
    """For each slot, the addresses that the verifier holds to be near the region, and how near.
    And the registers that it holds to be control."""
    program, state, claims, controls = outcome.program, outcome.analysis.machine.state, [], []
    registers = [*dict.fromkeys((*generator.registers, generator.stack, RSP))]
    slots = {at for at in candidate.starts if candidate.code.startswith(SLOT, at)}
    sums = [(base, NONE, 1) for base in registers]
    sums += [(b, i, rng.choice((1, 1, 2, 4, 8))) for b in registers for i in registers[:-1]]

    def visit(at):
        if at in slots:
            controls.extend((at, each) for each in registers if state.is_control(each))
            for base, index, scale in sums:
                near = state.near(*canonical(base, index, scale))
                if intervals.known(near) and -GUARD < near[1] - near[0] < 2 * GUARD:
                    claims.append((at, base, index, scale, near))

    for start in filter(program.starts_block, candidate.starts):
        outcome.analysis.replay(start, visit)
    others = [claim for claim in claims if claim[1:3] != (generator.stack, NONE)]
    controls = [claim for claim in controls if claim[1] != RSP] or controls
    return others if others and rng.random() < 0.8 else claims, controls


def _probed(code, at, base, index, scale, near, rng):
    opcode, digit, wide, prefix, size = rng.choice(PROBES)
    beyond = rng.choice((0, 0, 0, 0, 0, 1, 2, 8))
    displacement = rng.choice((GUARD - size - near[1] + beyond, -GUARD - near[0] - beyond))
    memory = Memory(base, displacement, None if index == NONE else index, scale)
    return _filled(code, at, op(opcode, digit, memory, wide, prefix))


def _control_probed(code, at, register, rng):
    switch, call = op(b"\x8b", RSP, register), b"\xe8" + bytes(4)
    uses = switch + RET, switch + call + RET, op(b"\x8b", 0, Memory(register))
    return _filled(code, at, rng.choice(uses))


def _filled(code, at, probe):
    return code[:at] + probe.ljust(len(SLOT), b"\x90") + code[at + len(SLOT) :]


def _mutated(code, rng):
    code = bytearray(code)
    for _ in range(rng.choice((1, 1, 2))):
        at, how = rng.randrange(len(elf.LABEL), len(code)), rng.randrange(6)
        if how < 2:
            code[at] ^= 1 << rng.randrange(8)
        elif how == 2:
            code[at] = (code[at] + rng.choice((1, -1, 8, -8))) % 256
        elif how == 3:
            code[at] = rng.getrandbits(8)
        elif how == 4:
            code.insert(at, rng.choice(b"\x2e\x3e\x64\x65\x66\x67\xf0\xf2\xf3\x41\x48"))
        else:
            source = rng.randrange(len(code))
            code[at:at] = code[source : source + rng.randint(1, 8)]
    return bytes(code)
