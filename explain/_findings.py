"""Turns faults into findings: names, source lines, context, paths and causes."""

import itertools
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from occlum_verify.explain import _causes
from occlum_verify.explain._code import Code, OutOfWork
from occlum_verify.explain._diagnosis import Diagnosis, diagnose
from occlum_verify.explain._dwarf import Line, find_lines
from occlum_verify.explain._sections import Sections
from occlum_verify.explain._symbols import Symbols
from occlum_verify.explain._trails import Trail
from occlum_verify.verifier.report import Finding, Source, Step

if TYPE_CHECKING:
    from occlum_verify.verifier.stages import Outcome

_WORK = 2_000_000  # a few seconds; a finding typically takes a few hundred steps
_BEFORE, _AFTER = 3, 1  # instructions of context
_TRACE_STEPS = 12


def open_code(sections: Sections, outcome: "Outcome") -> Code | None:
    program, analysis = outcome.program, outcome.analysis
    if outcome.layout is None or program is None or analysis is None:
        return None
    symbols = Symbols(sections, program.address, program.address + program.size)
    return Code(outcome.layout.policy, program, analysis, symbols, _WORK)


def position(code: Code, finding: Finding) -> int | None:
    """Where in the code a finding is, if it is there."""
    at = -1 if finding.address is None else finding.address - code.program.address
    return at if 0 <= at < code.program.size else None


def diagnosis_of(code: Code, finding: Finding) -> Diagnosis:
    at = position(code, finding)
    with suppress(OutOfWork):
        if at is not None:
            return diagnose(code, finding.rule, at)
    return Diagnosis()


def elaborate(data: bytes, outcome: "Outcome", bare: list[Finding]) -> list[Finding]:
    sections = Sections(data)
    code = open_code(sections, outcome)
    if code is None:
        return bare
    diagnoses = [diagnosis_of(code, finding) for finding in bare]
    traces = [_abridge(code, each.trail or []) for each in diagnoses]
    addresses = [each.address for each in bare if each.address is not None]
    addresses += [code.program.address + at for trace in traces for at, _ in trace]
    lines = find_lines(sections, addresses)

    findings = [_finding(code, lines, *each) for each in zip(bare, diagnoses, traces, strict=True)]
    units = [lines[each.address].unit if each.address in lines else None for each in bare]
    return _causes.group(code, findings, units, [each.loss for each in diagnoses])


def _finding(
    code: Code, lines: dict[int, Line], bare: Finding, diagnosis: Diagnosis, trace: Trail
) -> Finding:
    at = position(code, bare)
    if at is None:
        return bare
    address = code.program.address + at
    symbol = code.symbols.at(address)

    def source(address: int) -> Source | None:
        return lines[address].source if address in lines else None

    def step(at: int, note: str | None) -> Step:
        address = code.program.address + at
        symbol = code.symbols.at(address)
        name = symbol.name if symbol else None
        text = code.text(at)
        return Step(
            address=address, instruction=text, note=note, symbol=name, source=source(address)
        )

    return replace(
        bare,
        instruction=code.text(at),
        symbol=symbol.name if symbol else None,
        symbol_offset=address - symbol.start if symbol else None,
        source=source(address),
        context=tuple(
            Step(address=code.program.address + each, instruction=code.text(each))
            for each in _around(code, at)
        ),
        known=diagnosis.known,
        needed=diagnosis.needed,
        trace=tuple(step(*each) for each in trace),
        hint=diagnosis.hint or bare.hint,
    )


def _around(code: Code, at: int) -> list[int]:
    """The fault's neighbours within its function."""
    positions = [at]
    while len(positions) <= _BEFORE and (previous := code.previous(positions[0])):
        positions.insert(0, previous[0])
    for _ in range(_AFTER):
        shape = code.program.shape_at(positions[-1])
        if shape is not None and code.program.shape_at(positions[-1] + shape.length) is not None:
            positions.append(positions[-1] + shape.length)
    base = code.program.address
    symbol = code.symbols.at(base + at)
    if symbol is None or not symbol.sized:
        return positions
    return [each for each in positions if symbol.start <= base + each < symbol.end]


def _abridge(code: Code, trail: Trail) -> Trail:
    """The steps that matter: both ends, those with a note, and the branches that are taken."""
    kept: Trail = []
    for (at, note), (following, _) in itertools.pairwise(trail):
        shape = code.program.shape_at(at)
        if shape is not None and shape.direct and following != at + shape.length:
            note = note or ("calls" if shape.instruction.mnemonic == "call" else "branches")
        if note:
            kept.append((at, note))
    if trail:
        kept.append((trail[-1][0], trail[-1][1] or "the fault"))
    if len(kept) > _TRACE_STEPS:
        half = _TRACE_STEPS // 2
        at, note = kept[-half]
        gap = f"{note}, after {len(kept) - 2 * half:,} steps that are not shown"
        kept = [*kept[:half], (at, gap), *kept[1 - half :]]
    return kept
