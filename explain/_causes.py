"""Gives findings that have one root cause the same `cause`."""

from collections import defaultdict
from dataclasses import replace

from occlum_verify.disasm import policy, screen
from occlum_verify.explain._code import Code
from occlum_verify.explain._symbols import Symbol
from occlum_verify.explain._trails import Loss
from occlum_verify.verifier.report import Finding

# What every ordinary compiler's output breaks.
_TELLTALES = frozenset(
    ("return-instruction", "memory-indirect-transfer", "unguarded-transfer", "unproven-access")
)
_REPEATS = 4  # so many findings of one rule in one function read better as one


def group(
    code: Code, findings: list[Finding], units: list[str | None], losses: list[Loss | None]
) -> list[Finding]:
    """`units` and `losses` give each finding's compilation unit and lost proof, where known."""
    findings = list(findings)
    for (name, rebuild), members in _uninstrumented(code, findings, units).items():
        hint = f"rebuild {rebuild} with occlum-cc, or leave it out of the link"
        for number in members:
            cause = f"{name} was not compiled by occlum-cc"
            findings[number] = replace(findings[number], cause=cause, hint=hint)

    by_origin = defaultdict(list)
    for number, loss in enumerate(losses):
        if loss is not None and findings[number].cause is None:
            by_origin[loss.origin, loss.name].append(number)
    for (origin, name), members in by_origin.items():
        place = f"{code.program.address + origin:#x}"
        place = f"{symbol} ({place})" if (symbol := code.name(origin)) else place
        for number in members if len(members) > 1 else ():
            cause = (
                f"{len(members):,} instructions depend on {name}, which is unproven from {place}"
            )
            findings[number] = replace(findings[number], cause=cause)

    repeats = defaultdict(list)
    for number, finding in enumerate(findings):
        if finding.cause is None and finding.stage > 0 and losses[number] is None:
            repeats[finding.rule, finding.symbol].append(number)
    for (rule, symbol), members in repeats.items():
        for number in members if len(members) >= _REPEATS else ():
            cause = (
                f"{symbol or 'code with no symbol'} breaks the rule {rule} {len(members):,} times"
            )
            findings[number] = replace(findings[number], cause=cause)
    return findings


def _uninstrumented(
    code: Code, findings: list[Finding], units: list[str | None]
) -> dict[tuple[str, str], list[int]]:
    """The findings in each foreign object, under its name as a subject and as an object."""
    foreign: dict[Symbol, list[int]] = defaultdict(list)
    functions: dict[Symbol, list[int]] = defaultdict(list)
    for number, finding in enumerate(findings):
        if finding.stage == 0 or finding.address is None:
            continue
        if section := code.symbols.foreign_object(finding.address):
            foreign[section].append(number)
        elif symbol := code.symbols.at(finding.address):
            functions[symbol].append(number)

    def telltale(members: list[int]) -> bool:
        return any(findings[number].rule in _TELLTALES for number in members)

    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for section, members in foreign.items():
        if _plain(code, section):  # else it was sandboxed by hand, and has mistakes of its own
            groups[section.name, section.name] += members
    suspects = [each for each in functions if telltale(functions[each]) and _plain(code, each)]
    for run in _runs(code, suspects):
        files = {symbol: units[functions[symbol][0]] or symbol.file for symbol in run}
        named = set(filter(None, files.values()))
        nameless = f"the object that holds {_listed([s.name for s in run if not files[s]])}"
        for symbol in run:
            name = files[symbol] or (min(named) if len(named) == 1 else None)
            groups[(name, name) if name else (nameless, "it")] += functions[symbol]
    return {names: members for names, members in groups.items() if telltale(members)}


def _runs(code: Code, symbols: list[Symbol]) -> list[list[Symbol]]:
    """Functions with no label between them, which most likely came from one object."""
    runs: list[list[Symbol]] = []
    base, text = code.program.address, code.program.code
    for symbol in sorted(symbols, key=lambda each: each.start):
        if not runs or text.find(policy.MAGIC, runs[-1][-1].end - base, symbol.start - base) >= 0:
            runs.append([])
        runs[-1].append(symbol)
    return runs


def _plain(code: Code, symbol: Symbol) -> bool:
    """Whether this is compiled code with no trace of instrumentation."""
    program = code.program
    start, end = symbol.start - program.address, symbol.end - program.address
    if not symbol.sized or program.code.find(policy.MAGIC, start, end) >= 0:
        return False
    return not any(
        program.in_guard(at) or screen.GS in shape.instruction.prefixes
        for at, shape in code.instructions(start, end)
    )


def _listed(names: list[str]) -> str:
    if len(names) > 3:
        return f"{', '.join(names[:2])} and {len(names) - 2:,} more functions"
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
