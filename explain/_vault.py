"""Finds the vault guards, and the functions that the file's symbols put them in."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from occlum_verify.disasm.faults import MAX_PER_RULE
from occlum_verify.explain._code import Code
from occlum_verify.explain._findings import open_code
from occlum_verify.explain._rulebook import rules
from occlum_verify.explain._sections import Sections
from occlum_verify.explain._symbols import Symbol
from occlum_verify.verifier.report import Finding, Report
from occlum_verify.verifier.stages import Outcome

_RULE = "vault-function"


def _guards(data: bytes, outcome: Outcome) -> Iterator[tuple[Code, int, Symbol | None]]:
    """Where each one's `mov` is. The verifier's walk finds them, whatever the symbols say."""
    has_vault = outcome.layout is not None and outcome.layout.policy.vault
    code = open_code(Sections(data), outcome) if has_vault else None
    if code is not None:
        for at, shape in code.instructions(0, code.program.size):
            if shape.role == "vault move" and code.program.in_guard(at):
                symbol = code.symbols.at(code.program.address + at)
                yield code, at, symbol if symbol and symbol.sized else None


def functions(data: bytes, outcome: Outcome) -> dict[str, int]:
    return Counter(
        symbol.name if symbol else f"{code.program.address + at:#x}"
        for code, at, symbol in _guards(data, outcome)
    )


def _is_listed(symbol: Symbol | None, names: set[str]) -> bool:
    """A compiler names the parts and copies of `f` as `f.cold` or `f.constprop.0`."""
    return symbol is not None and not names.isdisjoint((symbol.name, symbol.name.split(".")[0]))


def with_list(data: bytes, report: Report, outcome: Outcome, names: set[str]) -> Report:
    strays = [each for each in _guards(data, outcome) if not _is_listed(each[2], names)]
    kept = tuple(_finding(*each) for each in strays[:MAX_PER_RULE])
    omitted = report.omitted + len(strays) - len(kept)
    return replace(report, findings=report.findings + kept, omitted=omitted)


def _finding(code: Code, at: int, symbol: Symbol | None) -> Finding:
    address = code.program.address + at
    place = "a function that is not listed" if symbol else "no function that the symbols name"
    return Finding(
        stage=rules()[_RULE].stage,
        rule=_RULE,
        address=address,
        message=f"this reaches the vault, and lies in {place}",
        symbol=symbol.name if symbol else None,
        symbol_offset=address - symbol.start if symbol else None,
        instruction=code.text(at),
        hint=rules()[_RULE].hint,
    )
