"""Calls that need no return address: each pushes a number of its own, and `ret` compares that.

Only direct jumps are left. So every register and flag survives, and no label's state is needed.
"""

from occlum_verify.toolchain._ir.insn import Insn, make
from occlum_verify.toolchain._ir.isa import CX, FLAGS, SP
from occlum_verify.toolchain._ir.operands import R64, Destination, Immediate, Memory
from occlum_verify.toolchain._ir.unit import Block, Unit

_BELOW = 128  # the red zone


class Blocks:
    """Adds blocks to a file, each straight after the last that was added to the same one."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._added: dict[Block, list[Block]] = {}
        self._first: dict[Block, Block] = {}

    def name(self, stem: str) -> str:
        return f".L{stem}{len(self._unit.named)}"

    def add(self, after: Block, body: list[Insn], stem: str = "") -> Block:
        first = self._first.get(after, after)
        new = Block(after.function, after.section, after.line, self.name(stem) if stem else "")
        new.body, new.next, after.next, self._first[new] = body, after.next, new, first
        new.unsplit = after.unsplit
        added = self._added.setdefault(first, [])
        added.insert(0 if after is first else added.index(after) + 1, new)
        after.function.blocks.append(new)
        if stem:
            self._unit.named[new.name] = new
        return new

    def split(self, block: Block, position: int, stem: str = "") -> Block:
        """Moves the items from `position` on to a new block."""
        new = self.add(block, block.body[position:], stem)
        del block.body[position:]
        new.table, new.cases, block.table, block.cases = block.table, block.cases, None, []
        return new

    def finish(self) -> None:
        unit, added = self._unit, self._added
        unit.blocks = [each for block in unit.blocks for each in (block, *added.get(block, ()))]
        self._added, self._first = {}, {}
        unit.find_entries()
        unit.dead.clear()


def jump(mnemonic: str, block: Block) -> Insn:
    return make(mnemonic, Destination(block.name))


def _move_stack(amount: int) -> Insn:
    return make("lea", Memory(SP, amount), R64[SP])


def replace_calls(unit: Unit, calls: dict[Insn, list[Insn]], real: set[Insn]) -> None:
    """`calls` maps each to the `ret`s that may end it. Each of those must be an object of its own.

    One that is `real` stays as well, for a word that is no such number.
    """
    blocks, sites = Blocks(unit), dict[Insn, list[tuple[int, Block]]]()
    count = 0
    for block in list(unit.blocks):
        for position, call in reversed(list(enumerate(block.body))):
            if call in calls:
                count += 1
                site = blocks.split(block, position + 1, "back")
                site.body.insert(0, _move_stack(8))
                block.body[-1:] = [
                    make("pushq", Immediate(count)),
                    jump("jmp", unit.named[call.target]),
                ]
                for ret in calls[call]:
                    sites.setdefault(ret, []).append((count, site))
    blocks.finish()
    for block in list(unit.blocks):
        if (ret := block.last) in sites:
            block.body.pop()
            choose = _count_down if ret.reads & FLAGS else _search
            choose(blocks, block, sites[ret], ret if ret in real else None)
    blocks.finish()


def _search(blocks: Blocks, block: Block, sites: list[tuple[int, Block]], ret: Insn | None) -> None:
    """Ends the block with a binary search. A real return address is above every number."""
    if len(sites) + bool(ret) == 1:
        block.body.append(ret or jump("jmp", sites[0][1]))
        return
    half = (len(sites) + bool(ret)) // 2
    block.body.append(make("cmpq", Immediate(sites[half - 1][0]), Memory(SP)))
    upper = blocks.add(block, [], "upper")
    if half == 1:
        block.body.append(jump("je", sites[0][1]))
    else:
        block.body.append(jump("ja", upper))
        _search(blocks, blocks.add(block, []), sites[:half], None)
    _search(blocks, upper, sites[half:], ret)


def _count_down(
    blocks: Blocks, block: Block, sites: list[tuple[int, Block]], ret: Insn | None
) -> None:
    """As `_search`, with `loop`, which leaves the flags alone."""
    if len(sites) + bool(ret) == 1:
        block.body.append(jump("jmp", sites[0][1]))
        return
    restore = [make("pop", R64[CX]), _move_stack(_BELOW)]
    block.body += [_move_stack(-_BELOW), make("push", R64[CX])]
    block.body.append(make("mov", Memory(SP, _BELOW + 8), R64[CX]))
    counted = 0
    for number, site in sites if ret else sites[:-1]:
        other = blocks.add(block, [], "other")
        block.body += [make("lea", Memory(CX, counted + 1 - number), R64[CX]), jump("loop", other)]
        blocks.add(block, [*restore, jump("jmp", site)])
        block, counted = other, number
    block.body += [*restore, ret or jump("jmp", sites[-1][1])]
