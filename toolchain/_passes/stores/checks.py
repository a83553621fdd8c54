"""Chooses where to compare which registers with the limit.

A register is *safe* if it is clean, or if it has passed a check since the last call, or if it is
a safe one plus a narrow number. A loop with no call has its registers checked on the way in.
"""

from occlum_verify.toolchain._analysis.liveness import live
from occlum_verify.toolchain._ir.insn import BRANCH, JUMP, make
from occlum_verify.toolchain._ir.isa import CX, FLAGS
from occlum_verify.toolchain._ir.operands import Destination
from occlum_verify.toolchain._ir.unit import Block, Unit
from occlum_verify.toolchain._passes.stores.values import ALL, Flow, Step, demands, pauses, survey

_LARGEST_LOOP = 400  # blocks


class Plan:
    """`checks[block]` maps a position to the registers that are checked before it.

    `in_place[block]` has the accesses that no check can precede, for the flags are in use. Those
    are always translated. A block `assumes` if it relies on a check that an earlier one made.
    `apart` are new blocks that are not yet in the unit, and that nothing falls into.
    """

    def __init__(self, unit: Unit) -> None:
        self.checks: dict[Block, dict[int, int]] = {}
        self.in_place: dict[Block, set[int]] = {}
        self.apart: list[Block] = []
        self._unit = unit
        self._flow = flow = Flow(unit)
        self._clean, self.steps = survey(flow)
        self._flags: dict[tuple[Block, int], bool] = {}
        entrances = self._add_entrances()
        safe = flow.solve(self._walk)
        for entrance, head in entrances.items():
            self.steps[entrance] = [
                step._replace(needs=step.needs & safe[head]) for step in self.steps[entrance]
            ]
            self._walk(entrance, safe[entrance])
        wanted = demands(flow.blocks, flow, self.steps)
        self.assumes = {
            block for block, known in safe.items() if known & wanted[block] & ~self._clean[block]
        }
        for entrance in entrances:
            self.steps[entrance] = []

    def _walk(self, block: Block, safe: int) -> int:
        checks: dict[int, int] = {}
        in_place: set[int] = set()
        safe |= self._clean[block]
        earliest = 0
        for step in self.steps[block]:
            if missing := step.needs & ~safe:
                position = self._place(block, step.position, missing, earliest)
                if position is None:
                    in_place.add(step.position)
                    safe, earliest = step.clean, step.position + 1
                    continue
                checks[position] = checks.get(position, 0) | missing
                safe |= missing
            safe = safe & ~step.kills | (0 if step.sources & ~safe else step.gives) | step.clean
            earliest = step.position + 1 if step.pauses else earliest
        self.checks[block], self.in_place[block] = checks, in_place
        return safe & ALL

    def _place(self, block: Block, position: int, registers: int, earliest: int) -> int | None:
        """The last place where the flags are free and the registers are as at `position`."""
        while True:
            if (block, position) not in self._flags:
                self._flags[block, position] = bool(live(block, position, FLAGS))
            if not self._flags[block, position]:
                return position
            position -= 1
            if position < earliest or block.body[position].writes & registers:
                return None

    def _add_entrances(self) -> dict[Block, Block]:
        """Puts a block that checks on each way into a loop. Returns each with the loop's head."""
        flow, unit = self._flow, self._unit
        before: dict[Block, list[Block]] = {block: [] for block in flow.blocks}
        for block, inner in flow.inner.items():
            for each in inner:
                before[each].append(block)
        ways = []
        for head, latches in _back_edges(flow).items():
            loop = None if head in flow.roots or head.labelled else _loop(head, latches, before)
            if loop and not live(head, 0, FLAGS):
                wanted = demands(sorted(loop, key=lambda each: each.line), flow, self.steps)[head]
                outside = [each for each in dict.fromkeys(before[head]) if each not in loop]
                ways += [(each, head, wanted) for each in outside if wanted]
        entrances: dict[Block, Block] = {}
        following: dict[Block, Block] = {}
        for block, head, wanted in ways:
            new = Block(block.function, block.section, block.line)
            last, falls = block.last, block.falls and block.next is head
            jumps = last.kind >= JUMP and last.target == head.name != ""
            if falls == jumps or (jumps and last.reads & 1 << CX):
                continue  # both ways lead there, or the branch has a short reach
            new.bias = head.bias
            if last.kind == BRANCH and not falls:
                new.name = f".Lstore_loop{len(entrances)}"
                unit.named[new.name] = new
                new.body = [make("jmp", Destination(head.name))]
                block.body[-1] = make(last.op, Destination(new.name))
                self.apart.append(new)
            else:
                new.body = [] if falls else [block.body.pop()]
                new.next, block.next, following[block] = block.next, new, new
                block.function.blocks.append(new)
            flow.inner[block] = [new if each is head else each for each in flow.inner[block]]
            flow.inner[new], entrances[new] = [head], head
            self._clean[new] = clean = self._clean[head]
            self.steps[new] = [Step(0, wanted & ~clean, 0, 0, 0, False, clean)]
        unit.blocks = [new for each in unit.blocks for new in (each, following.get(each)) if new]
        flow.blocks = unit.blocks + self.apart
        return entrances


def _back_edges(flow: Flow) -> dict[Block, list[Block]]:
    """For the head of each loop, the blocks that go back to it."""
    found: dict[Block, list[Block]] = {}
    is_open: dict[Block, bool] = {}
    for root in flow.blocks:
        path = [] if root in is_open else [(root, iter(flow.inner[root]))]
        is_open.setdefault(root, True)
        while path:
            block, rest = path[-1]
            each = next(rest, None)
            if each is None:
                is_open[path.pop()[0]] = False
            elif each not in is_open:
                is_open[each] = True
                path.append((each, iter(flow.inner[each])))
            elif is_open[each]:
                found.setdefault(each, []).append(block)
    return found


def _loop(head: Block, latches: list[Block], before: dict[Block, list[Block]]) -> set[Block] | None:
    """Its blocks, unless it is large or has a call."""
    found, work = {head, *latches}, [head, *latches]
    while work:
        block = work.pop()
        if len(found) > _LARGEST_LOOP or any(map(pauses, block.body)):
            return None
        new = [] if block is head else [each for each in before[block] if each not in found]
        found.update(new)
        work += new
    return found
