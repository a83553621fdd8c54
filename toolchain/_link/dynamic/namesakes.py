"""Keeps libc from taking a program's variable for its own function of that name, or the reverse.

A program may have an `int y1`. All of libc includes `yn`, which would then call into the data.
"""

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._link import inputs
from occlum_verify.toolchain._link.dynamic import symbols
from occlum_verify.toolchain._tools import Scratch


def find(kinds: dict[str, int], arguments: list[str], folders: list[str]) -> list[str]:
    """The names that a file defines as another kind, though the link may not use that member."""
    found = set()
    for elf in inputs.offered(arguments, folders):
        defined = symbols.visible(elf, hidden_too=True)
        found |= {name for name, kind, _ in defined if 0 != kind != kinds.get(name, kind)}
    return sorted(found)


def renamed(libc: str, names: list[str], scratch: Scratch) -> list[str]:
    """ld's arguments in place of `libc`. A name that the link leaves undefined is still libc's."""
    copy, script = scratch.path("-libc.a"), scratch.path(".ld")
    others = {name: f"__occlum_libc_{name}" for name in names}
    tools.run(["objcopy", *(f"--redefine-sym={a}={b}" for a, b in others.items()), libc, copy])
    lines = (f"EXTERN({other}) PROVIDE({name} = {other});\n" for name, other in others.items())
    tools.write_text(script, "".join(lines))
    return [script, copy]
