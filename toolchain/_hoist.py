"""Moves mpx checks out of loops, and off the paths that have already made them."""

from occlum_verify.toolchain import _facts as facts
from occlum_verify.toolchain import _isa as isa
from occlum_verify.toolchain._facts import State, reaches
from occlum_verify.toolchain._guards import GUARD_SIZE, memory_guard
from occlum_verify.toolchain._insn import BRANCH, JUMP, PLAIN, Memory
from occlum_verify.toolchain._unit import Block, Unit

_Edge = tuple[Block, bool]  # its source, and whether it is the taken side of a jump


class Code:
    """A block's instrumented lines, one for each item of its body, and the state after them."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.lines: list[str] = []
        self.guarded: list[tuple[int, int]] = []  # (position, register) of checks that might move
        self.restored = 0  # registers saved and restored so far, which loses their facts
        self.on_fall: list[str] = []  # runs only when it falls into the next block


def checks_base(memory: Memory, offset: int | None, size: int) -> bool:
    """Whether a check of the base register alone covers the access.

    Such a check passes for every valid access, since a page at each end of the region is unused.
    """
    return memory.index is None and offset is not None and reaches((0, 0), offset, size)


def hoist(unit: Unit, code: dict[Block, Code]) -> dict[Block, list[str]]:
    """Moves a check from a join to the edges that need it, when other edges do not.

    At a loop's head, the back edge has the fact from the round before, so the check runs once, on
    the way in. It moves only past straight-line code: it runs only if its access would have.
    Returns, by branching block, the checks that its taken edge must run in a stub.
    """
    edges: dict[Block, list[_Edge]] = {}
    for block in unit.blocks:
        if block.falls and block.next:
            edges.setdefault(block.next, []).append((block, False))
        if block.last.kind in (JUMP, BRANCH) and (target := unit.local(block.last.target)):
            edges.setdefault(target, []).append((block, True))
    stubs: dict[Block, list[str]] = {}
    for block, incoming in edges.items():
        if block.entry or len(incoming) < 2 or not code[block].guarded:
            continue
        states = {edge: facts.widened(code[edge[0]].state) for edge in incoming}
        for position, register in code[block].guarded:
            needed = _needed_at_start(block, position, register)
            if needed is None:
                continue
            known = {edge: state.get(1 << register) for edge, state in states.items()}
            lacking = [
                edge
                for edge, fact in known.items()
                if not fact or fact[0] < needed[0] or fact[1] > needed[1]
            ]
            if not _pays(block, incoming, lacking):
                continue
            guard = memory_guard(register)
            for source, taken in lacking:
                if not taken:
                    code[source].on_fall.append(guard)
                elif source.last.kind == JUMP:
                    code[source].lines[-1] = guard + code[source].lines[-1]
                else:
                    stubs.setdefault(source, []).append(guard)
            code[block].lines[position] = code[block].lines[position].replace(guard, "", 1)
    return stubs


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
    if not checks_base(memory, offset, insn.size):
        return None
    return -GUARD_SIZE - offset, GUARD_SIZE - offset - insn.size
