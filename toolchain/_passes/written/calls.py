"""Lets hand-written code keep any register or flag across a call of its own routines.

Under policy 1 a return changes %r10, %r11 and the flags, so a call across which one of those is in
use becomes jumps. Under policy 2 `ret` changes nothing.

Needs: the code as it was written.
Gives: such a call says what its routine writes, and each `ret` of that routine is an object of its
own, which reads what is in use after the call.
"""

from occlum_verify.toolchain._analysis.liveness import live
from occlum_verify.toolchain._analysis.routines import Routine, callee, outer_entries, reached
from occlum_verify.toolchain._analysis.stacks import Stacks
from occlum_verify.toolchain._ir.insn import (
    NOTES,
    Insn,
    NeedsPolicy1,
    NoRoomForTwo,
    Unsupported,
    build,
)
from occlum_verify.toolchain._ir.isa import FLAGS, R10, R11, SP, mask
from occlum_verify.toolchain._ir.tokens import replace_calls
from occlum_verify.toolchain._ir.unit import Block, Program, Unit

_FRAGILE = mask(R10, R11) | FLAGS


def run(program: Program) -> None:
    for unit in program.units:
        if any(function.written for function in unit.functions):
            if unit.has_trapped:
                _drop_unreached(unit)
            _keep_values(unit, program.target.policy)


def _drop_unreached(unit: Unit) -> None:
    """What follows the trap for an instruction outside the policy need not be fit to run."""
    roots = [each for each in unit.blocks if each.function.name or each.labelled]
    roots += [unit.named[name] for name in unit.globals & unit.named.keys()]
    used = reached(roots, through_calls=True)
    for block in unit.blocks:
        if block not in used and not block.function.name:
            block.body = [insn for insn in block.body if insn.kind == NOTES]
    if len(used) < len(unit.blocks):
        unit.find_entries()


def _keep_values(unit: Unit, policy: int) -> None:
    routines: dict[Block, Routine] = {}
    sites: list[tuple[Block, int, Block]] = []
    for block in unit.blocks:
        for position, call in enumerate(block.body):
            if call.written:
                start = callee(unit, call)
                if start and start not in routines:
                    routines[start] = Routine(start)
                if start and not routines[start].leaves:
                    sites.append((block, position, start))
                elif live(block, position + 1, _FRAGILE, arguments=False):
                    reason = (
                        "%r10, %r11 and the flags do not survive a call, unless it is of a "
                        "hand-written routine that stays in this file; keep them on the stack"
                    )
                    # A compiler can be told to leave both registers alone.
                    kind = NoRoomForTwo if block.function.name else Unsupported
                    raise unit.blame(kind(reason), block, call)
                if start and call.target in unit.before_bytes:
                    _check(unit, start, block, call, "is followed by data; keep that in .rodata")

    writes = {start: routines[start].writes() for start in {site[2] for site in sites}}
    for start in writes:
        for block in routines[start].returns:
            block.body[-1] = build("ret", ())
    for block, position, start in sites:
        call = block.body[position] = block.body[position].copy()
        call.writes, call.kills = writes[start], _FRAGILE  # the returns will read those
    keeping = _spread(sites, routines)
    if keeping and policy == 1:
        for start, (block, call) in {start: site for site, start in keeping.items()}.items():
            _check(unit, start, block, call, "has %r10, %r11 or the flags in use; save them first")
        calls = {
            call: [each.last for each in routines[start].returns]
            for (_, call), start in keeping.items()
        }
        others = {insn.target for insn in unit.instructions() if insn.written and insn not in calls}
        entries = [*outer_entries(unit), *(unit.named[name] for name in others & unit.named.keys())]
        entries += [each.blocks[0] for each in unit.functions if each.name]
        replace_calls(unit, calls, {each.last for each in reached(entries)})


def _spread(
    sites: list[tuple[Block, int, Block]], routines: dict[Block, Routine]
) -> dict[tuple[Block, Insn], Block]:
    """Finds the calls with something fragile in use after them, and has their returns read it."""
    keeping, changed = {}, True
    while changed:
        changed = False
        for block, position, start in sites:
            if used := live(block, position + 1, _FRAGILE, arguments=False):
                keeping[block, block.body[position]] = start
                for each in routines[start].returns:
                    changed |= bool(used & ~each.last.reads)
                    each.last.reads |= used
    return keeping


def _check(unit: Unit, start: Block, block: Block, call: Insn, what: str) -> None:
    try:
        stacks = Stacks({start: {SP: 0}})
        for each in stacks.known:
            stacks.check(each)
    except NeedsPolicy1:
        reason = f"{call.target} may use its return address, and this call of it {what}"
        raise unit.blame(Unsupported(reason), block, call) from None
