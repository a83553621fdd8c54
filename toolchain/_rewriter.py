"""Rewrites assembly so that it obeys the sandbox policy."""

from occlum_verify.toolchain._instrument import instrument
from occlum_verify.toolchain._lower import lower
from occlum_verify.toolchain._reader import read
from occlum_verify.toolchain._returns import plan_returns
from occlum_verify.toolchain._source import REWRITTEN, TRAMPOLINE_MARK, Source
from occlum_verify.toolchain._trampolines import has_trampolines, with_stubs


def rewrite(sources: list[Source], exported: set[str] | None = None) -> list[str]:
    """Rewrites files of one profile together, or raises `Unsupported`.

    `exported` is every symbol that other code may use. None means all that are global.
    """
    profile = sources[0].profile
    trampolines = False
    units = []
    for source in sources:
        text = source.text
        if source.compiled and has_trampolines(text):
            trampolines, text = True, with_stubs(text)
        units.append(read(text, source.name, compiled=source.compiled))
    for unit in units:
        lower(unit, profile, trampolines=trampolines)
    plan_returns(units, profile, exported)
    marks = f'\t.ident "occlum-cc {profile}"\n'
    marks += f'\t.ident "{TRAMPOLINE_MARK}"\n' if trampolines else ""
    return [
        f"{REWRITTEN}{profile}\n{instrument(unit, profile, optimize=source.optimize)}{marks}"
        for unit, source in zip(units, sources, strict=True)
    ]
