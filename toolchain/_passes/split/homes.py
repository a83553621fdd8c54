"""For --shuffle: keeps few labels, since a label's home never moves, and gives setjmp a home.

Needs: `Block.labelled`, and a label after each call of setjmp.
Gives: in a whole program, a function is not labelled only for being weak or having an alias. Each
call of setjmp goes to shuffled/support.s, with the home of its label in %edx.
"""

from occlum_verify.toolchain._ir.guards import LABEL, SKIP, TO_SKIP
from occlum_verify.toolchain._ir.insn import Insn, make
from occlum_verify.toolchain._ir.isa import DX
from occlum_verify.toolchain._ir.operands import R32, Destination, relative
from occlum_verify.toolchain._ir.split import RETURNS_TWICE
from occlum_verify.toolchain._ir.unit import Program, Unit


def run(program: Program) -> None:
    if not program.shuffled:
        return
    if program.exported is not None:
        _drop_labels(program.units, program.exported)
    own = {name for unit in program.units for name in RETURNS_TWICE & unit.named.keys()}
    of_libc = RETURNS_TWICE - own
    for unit in program.units:
        if unit.has_stores:  # their library has a setjmp of its own
            continue
        calls = {each: _given_home(each) for each in unit.instructions() if each.target in of_libc}
        for block in unit.blocks if calls else ():
            block.body = [calls.get(each, each) for each in block.body]


def _drop_labels(units: list[Unit], exported: set[str]) -> None:
    taken = set(exported)
    aliases: list[tuple[str, str]] = []
    for unit in units:
        code = {part for insn in unit.instructions() for part in (insn, *insn.code)}
        taken.update(unit.pointed_to, *[each.symbols for each in code if isinstance(each, Insn)])
        taken |= unit.aliases - unit.alias_of.keys()  # by .symver
        if unit.named_by_data.issuperset(unit.alias_of.values()):
            aliases += unit.alias_of.items()
        else:  # an alias stands for an expression
            taken |= unit.named_by_data
    while meant := {value for name, value in aliases if name in taken} - taken:
        taken |= meant
    for unit in units:
        for function in unit.functions:
            if function.name in unit.named and not (function.written or function.name in taken):
                unit.named[function.name].labelled = function.name in unit.landing_pads


def _given_home(call: Insn) -> Insn:
    name = "__occlum_" + call.target.lstrip("_")
    home = make("lea", relative(TO_SKIP.name), R32[DX])
    return call.done_by(home, make("call", Destination(name)), SKIP, LABEL)
