"""Moves mpx checks out of loops, and off the paths that have already made them.

A check moves from a join to the edges that need it, when other edges do not. At a loop's head, the
back edge has the fact from the round before, so the check runs once, on the way in. It moves only
past straight-line code: it runs only if its access would have.

Needs: `Block.facts` and `Block.checks`, with no item moved since; and the traps in their places.
Gives: the same safety. A branch may go by way of a stub, in `Block.after` of a later block.
"""

from occlum_verify.toolchain._analysis import facts
from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.directives import Label
from occlum_verify.toolchain._ir.guards import GUARD_SIZE, memory_guard
from occlum_verify.toolchain._ir.insn import BRANCH, JUMP, PLAIN, Insn, make
from occlum_verify.toolchain._ir.operands import Destination
from occlum_verify.toolchain._ir.unit import Block, Program, Unit

_Edge = tuple[Block, bool]  # its source, and whether it is the taken side of a jump
_Stubs = dict[Block, list[Insn]]  # by branching block, the checks that its taken edge must run


def run(program: Program) -> None:
    for unit in program.units:
        if unit.optimize:
            _place_stubs(unit, _hoist(unit))


def _hoist(unit: Unit) -> _Stubs:
    edges: dict[Block, list[_Edge]] = {}
    for block in unit.blocks:
        if block.next and block.falls:
            edges.setdefault(block.next, []).append((block, False))
        if block.last.kind in (JUMP, BRANCH) and (target := unit.local(block.last.target)):
            edges.setdefault(target, []).append((block, True))
    stubs: _Stubs = {}
    for block, incoming in edges.items():
        if block.entry or len(incoming) < 2 or not block.checks:
            continue
        states = {edge: facts.widened(edge[0].facts) for edge in incoming}
        for position, register in block.checks:
            needed = _needed_at_start(block, position, register)
            if needed is None:
                continue
            known = {edge: state.get(1 << register) for edge, state in states.items()}
            lacking = [
                edge
                for edge, fact in known.items()
                if not fact or fact[0] < needed[0] or fact[1] > needed[1]
            ]
            if _pays(block, incoming, lacking):
                check = memory_guard(register)
                for source, taken in lacking:
                    if not taken:
                        source.after.append(check[0].done_by(*check))
                    elif source.last.kind == JUMP:
                        source.body[-1] = source.last.done_by(*check, *source.last.code)
                    else:
                        stubs.setdefault(source, []).extend(check)
                block.body[position] = _without(block.body[position], check)
    return stubs


def _without(access: Insn, check: tuple[Insn, Insn]) -> Insn:
    code = access.code
    for at, part in enumerate(code):
        if isinstance(part, Insn) and (part.op, part.operands) == (check[0].op, check[0].operands):
            return access.done_by(*code[:at], *code[at + len(check) :])
    raise AssertionError("Block.checks names a check that is not there")


def _place_stubs(unit: Unit, stubs: _Stubs) -> None:
    waiting: dict[str, list[Insn]] = {}  # by section, for the next place that is not fallen into
    for count, block in enumerate(unit.blocks if stubs else ()):
        if block in stubs:
            branch, name = block.last, f".Lhoisted{count}"
            block.body[-1] = branch.done_by(make(branch.op, Destination(name)))
            jump = make("jmp", Destination(branch.target))
            stub = jump.done_by(Label(name), *stubs[block], jump)
            waiting.setdefault(block.section, []).append(stub)
        if not block.next or not block.falls:
            block.after += waiting.pop(block.section, ())


def _pays(block: Block, incoming: list[_Edge], lacking: list[_Edge]) -> bool:
    """A stub costs a jump, so only a loop is worth one. The short branches cannot reach one."""
    branches = [source.last for source, taken in lacking if taken and source.last.kind == BRANCH]
    if any(each.op.startswith(("loop", "jrcxz")) for each in branches):
        return False
    providing = set(incoming) - set(lacking)
    return any(not branches or source.line >= block.line for source, _ in providing)


def _needed_at_start(block: Block, position: int, register: int) -> tuple[int, int] | None:
    """The bounds on `register`, at the block's start, that make its check at `position` needless.

    None if a check there would not do instead.
    """
    insn = block.body[position]
    memory = insn.memory
    if memory is None or memory.offset is None or insn.op.startswith(isa.MAY_NOT_ACCESS):
        return None
    moved = 0
    for earlier in block.body[:position]:
        if earlier.kind > PLAIN:
            return None
        if earlier.writes & 1 << register:
            if not earlier.sum or earlier.sum[:2] != (register, None):
                return None
            moved += earlier.sum[3]
    if memory.index is not None:  # what follows relies on the check itself, not on the access
        return None if moved else (0, 0)
    offset = memory.offset + moved
    if not facts.checks_base(memory, offset, insn.size):
        return None
    return -GUARD_SIZE - offset, GUARD_SIZE - offset - insn.size
