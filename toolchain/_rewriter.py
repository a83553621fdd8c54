"""Rewrites assembly so that it obeys the sandbox policy."""

from occlum_verify.toolchain._insn import Unsupported
from occlum_verify.toolchain._instrument import instrument
from occlum_verify.toolchain._lower import lower
from occlum_verify.toolchain._reader import read
from occlum_verify.toolchain._returns import plan_returns
from occlum_verify.toolchain._source import REWRITTEN, Source


def rewrite(sources: list[Source], exported: set[str] | None = None) -> list[str]:
    """Rewrites files of one profile together, or raises `Unsupported`.

    `exported` is every symbol that other code may use. None means all that are global.
    """
    profile = sources[0].profile
    units = [read(each.text, each.name, compiled=each.compiled) for each in sources]
    for unit in units:
        if unit.has_trampolines:
            error = Unsupported("a nested function's address needs an executable stack")
            error.where = unit.name
            raise error
        lower(unit, profile)
    plan_returns(units, profile, exported)
    return [
        f"{REWRITTEN}{profile}\n{instrument(unit, profile, optimize=source.optimize)}"
        f'\t.ident "occlum-cc {profile}"\n'
        for unit, source in zip(units, sources, strict=True)
    ]
