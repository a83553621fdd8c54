"""Adds the checks to the code, and the twin in which a failed one goes on.

The twin translates every address that is not clean. It has no call, and so needs no unwind
information: it goes back to the code itself before one, and wherever that assumes no check.
"""

from itertools import count

from occlum_verify.toolchain._ir.insn import (
    BRANCH,
    CALL,
    JUMP,
    NOTES,
    STRING,
    Insn,
    Unsupported,
    make,
)
from occlum_verify.toolchain._ir.isa import CX, SP
from occlum_verify.toolchain._ir.operands import Destination
from occlum_verify.toolchain._ir.split import LOWEST_BIAS
from occlum_verify.toolchain._ir.unit import Block, Function, Unit
from occlum_verify.toolchain._passes.stores import calls
from occlum_verify.toolchain._passes.stores.checks import Plan

_Place = tuple[Block, int]


def instrument(unit: Unit) -> None:
    for block in unit.blocks:
        if block.unsplit:
            reason = (
                "assembly that uses %r15 cannot be linked with a memory store; build without it"
            )
            raise unit.blame(Unsupported(reason), block)
    unit.replace(lambda insn: insn.op == "std", _refuse)
    _Twins(unit).run()


def _refuse(block: Block, position: int) -> list[Insn]:
    raise Unsupported("a memory store cannot serve string instructions that run downwards")


def _jump(op: str, target: Block) -> Insn:
    return make(op, Destination(target.name))


class _Twins:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._plan = Plan(unit)
        self._numbers = count()
        self._twins: dict[_Place, Block] = {}  # each runs from its place to the next check
        self._returns: dict[_Place, Block] = {}  # the parts of the code that a twin goes back to
        self._chains: dict[_Place, tuple[list[Block], Block | None]] = {}
        self._work: list[_Place] = []

    def run(self) -> None:
        unit, plan = self._unit, self._plan
        originals = unit.blocks + plan.apart
        for block in originals:
            for position in plan.checks[block]:
                self._twin(block, position)
        while self._work:
            self._fill(*self._work.pop())
        # Liveness is asked of the code as it was, so nothing changes until all is known.
        in_place = {
            (block, position): self._translated(block, position)
            for block in originals
            for position in plan.in_place[block]
        }
        cuts: dict[Block, set[int]] = {}
        for block, position in self._returns:
            cuts.setdefault(block, set()).add(position)
        parts = {block: self._split(block, cuts.get(block, set()), in_place) for block in originals}
        unit.blocks = [part for block in unit.blocks for part in parts[block]]
        order = {block: place for place, block in enumerate(originals)}
        chains = [
            self._chains[each] for each in sorted(self._chains, key=lambda p: (order[p[0]], p[1]))
        ]
        self._place(chains + [(parts[block], None) for block in plan.apart])

    def _new(self, block: Block, bias: int, *, named: bool = True) -> Block:
        name = f".Lstore{next(self._numbers)}" if named else ""
        new = Block(block.function, block.section, block.line, name)
        new.bias = bias
        if named:
            self._unit.named[name] = new
        return new

    def _twin(self, block: Block, position: int) -> Block:
        if (block, position) not in self._twins:
            self._twins[block, position] = self._new(block, _bias(block, position))
            self._work.append((block, position))
        return self._twins[block, position]

    def _return(self, block: Block, position: int, bias: int) -> Block:
        if (block, position) not in self._returns:
            self._returns[block, position] = self._new(block, bias)
        return self._returns[block, position]

    def _translated(self, block: Block, position: int) -> list[Insn]:
        try:
            return calls.translated(block, position)
        except Unsupported as error:
            raise self._unit.blame(error, block, block.body[position]) from None

    def _fill(self, block: Block, start: int) -> None:
        """Writes one twin, and notes the block in which it goes on, if it can reach its end."""
        plan, twin = self._plan, self._twins[block, start]
        chain = [twin]
        steps = {step.position: step for step in plan.steps[block]}
        following: Block | None = None
        for position in range(start, len(block.body)):
            insn, step = block.body[position], steps.get(position)
            if position > start and position in plan.checks[block]:
                following = self._twin(block, position)
                break
            if step and (step.pauses or position in plan.in_place[block]):
                following = self._return(block, position, _bias(block, position))
                break
            if step and step.needs:
                twin.body += self._translated(block, position)
            elif insn.kind in (JUMP, BRANCH):
                chain += self._add_branch(twin, insn)
            elif insn.kind != NOTES:
                twin.body.append(insn)
        else:
            if block.falls and block.next in plan.assumes:
                assert block.next
                following = self._twin(block.next, 0)
            elif block.falls and block.next:
                following = self._return(block, len(block.body) + 1, block.next.bias)
        self._chains[block, start] = chain, following

    def _add_branch(self, twin: Block, insn: Insn) -> list[Block]:
        """Returns the blocks that must follow. `loop` and `jrcxz` reach only what is near."""
        target = self._unit.local(insn.target)
        twinned = self._twin(target, 0) if target and target in self._plan.assumes else None
        destination = Destination(twinned.name) if twinned else insn.operands[0]
        if not insn.reads & 1 << CX:
            twin.body.append(make(insn.op, destination))
            return []
        stays, goes, rest = (self._new(twin, twin.bias) for _ in range(3))
        twin.body.append(_jump(insn.op, goes))
        stays.body, goes.body, twin.next = [_jump("jmp", rest)], [make("jmp", destination)], stays
        return [stays, goes, rest]

    def _split(
        self, block: Block, cuts: set[int], in_place: dict[_Place, list[Insn]]
    ) -> list[Block]:
        """The block in parts. The place one past its end is where it falls into the next."""
        checks = self._plan.checks[block]
        parts = [block]
        body: list[Insn] = []
        old, following, ends = block.body, block.next, (block.table, block.cases, block.after)
        bodies = [body]

        def start(part: Block) -> list[Insn]:
            parts.append(part)
            bodies.append([])
            return bodies[-1]

        for position in range(len(old) + 2):
            wanted = checks.get(position, 0)
            for register in range(16) if wanted else ():
                if wanted & 1 << register:
                    twin = self._twins[block, position]
                    body += [calls.check(register), _jump("jae", twin)]
                    body = start(self._new(block, twin.bias, named=False))
            if position in cuts:
                body = start(self._returns[block, position])
            if position < len(old):
                body += in_place.get((block, position)) or self._served(block, position, in_place)
        block.table, block.cases, block.after = None, [], []
        for part, code, after in zip(parts, bodies, [*parts[1:], following], strict=True):
            part.body, part.next = code, after
        parts[-1].table, parts[-1].cases, parts[-1].after = ends
        parts[-1].jump_bias = block.jump_bias
        block.function.blocks += parts[1:]
        return parts

    def _served(self, block: Block, at: int, in_place: dict[_Place, list[Insn]]) -> list[Insn]:
        insn = block.body[at]
        if (block, at) in in_place:
            return []  # a prefetch
        try:
            if insn.kind == STRING:
                return [calls.string(insn)]
        except Unsupported as error:
            raise self._unit.blame(error, block, insn) from None
        # One that reads no register finds a return site, for --shuffle.
        return [calls.system_call(insn) if insn.op == "syscall" and insn.reads else insn]

    def _place(self, chains: list[tuple[list[Block], Block | None]]) -> None:
        """Puts each chain at the end of its function, where nothing falls into it."""
        unit = self._unit
        ends: dict[tuple[Function | None, str], Block] = {}
        for block in unit.blocks:
            if not (block.falls and block.next):
                ends[block.function, block.section] = ends[None, block.section] = block
        groups: dict[Block, list[tuple[list[Block], Block | None]]] = {}
        for each in chains:
            first = each[0][0]
            end = ends.get((first.function, first.section)) or ends[None, first.section]
            groups.setdefault(end, []).append(each)
        added: dict[Block, list[Block]] = {}
        for end, group in groups.items():
            blocks = added[end] = []
            for place, (chain, following) in enumerate(group):
                if following and place + 1 < len(group) and group[place + 1][0][0] is following:
                    chain[-1].next = following
                elif following:
                    leave = self._new(chain[0], following.bias, named=False)
                    leave.body, chain[-1].next = [_jump("jmp", following)], leave
                    chain = [*chain, leave]
                blocks += chain
                chain[0].function.blocks += chain
        unit.blocks = [each for block in unit.blocks for each in (block, *added.get(block, ()))]
        for function in unit.functions:
            function.blocks = [*dict.fromkeys(function.blocks)]


def _bias(block: Block, position: int) -> int:
    """One that %r15 need not move for, at that place. Any other would be right too."""
    bias = block.bias
    for insn in block.body[:position]:
        if insn.writes & 1 << SP or (CALL <= insn.kind < JUMP and insn.op != "syscall"):
            step = insn.stack_step
            bias = bias + step if step is not None and LOWEST_BIAS <= bias + step < 128 else 0
    return bias
