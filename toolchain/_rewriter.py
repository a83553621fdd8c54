"""Rewrites assembly so that it obeys the sandbox policy: parse, run the passes, emit."""

from occlum_verify.toolchain._emit import emit
from occlum_verify.toolchain._ir.directives import Directive
from occlum_verify.toolchain._ir.unit import Program
from occlum_verify.toolchain._parse.reader import read
from occlum_verify.toolchain._passes import run_passes
from occlum_verify.toolchain._source import (
    MADE_BY,
    REWRITTEN,
    STORES_IDENT,
    TRAMPOLINE_MARK,
    Source,
)
from occlum_verify.toolchain._target import Target


def rewrite(
    sources: list[Source],
    target: Target,
    exported: set[str] | None = None,
    *,
    trampolines: bool = False,
    checks_calls: bool = False,
    shuffled: bool = False,
) -> list[str]:
    """Rewrites files together, or raises `Unsupported`.

    `exported` is every symbol that other code may use. None means all that are global.
    `trampolines` says that other code may pass in the address of a nested function.
    """
    program = Program([read(source) for source in sources], target, exported)
    program.has_trampolines |= trampolines
    program.checks_calls = checks_calls
    program.shuffled = shuffled
    run_passes(program)
    marks = [MADE_BY + target.name, *([TRAMPOLINE_MARK] if program.has_trampolines else [])]
    for unit in program.units:
        unit.tail += [Directive(".ident", f'"{mark}"') for mark in marks]
        unit.tail += [Directive(".ident", f'"{STORES_IDENT}"')] if unit.has_stores else []
    return [f"{REWRITTEN}{target.name}\n{emit(unit)}" for unit in program.units]
