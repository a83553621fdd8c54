"""Paths to a fault: from the label that reaches it, or from where its proof was lost."""

from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

from occlum_verify.disasm.registers import NONE, RIP
from occlum_verify.disasm.shapes import Shape
from occlum_verify.explain import _wording
from occlum_verify.explain._code import Code
from occlum_verify.rangeanalysis import intervals
from occlum_verify.rangeanalysis.effects import Effect
from occlum_verify.rangeanalysis.intervals import Interval
from occlum_verify.rangeanalysis.state import State, control_key

_SEARCH_STEPS = 20_000  # for one finding
_LOOK_BACK = 200

Trail = list[tuple[int, str | None]]  # every position on a path, in running order, and a note


@dataclass(frozen=True)
class Need:
    """`base + index*scale` has to lie within `bounds`: near the region, or as a plain number.

    Or `base` has to be control.
    """

    base: int
    index: int
    scale: int
    bounds: Interval
    is_number: bool = False
    is_control: bool = False

    def value(self, state: State) -> Interval:
        if self.is_control:
            return state.get(control_key(self.base))
        lookup = state.number if self.is_number else state.near
        return lookup(self.base, self.index, self.scale)

    def met(self, state: State) -> bool:
        return intervals.within(self.value(state), *self.bounds)

    @property
    def name(self) -> str:
        return _wording.formula(self.base, self.index, self.scale)

    @property
    def registers(self) -> int:
        return 1 << self.base | 1 << self.index

    def status(self, state: State) -> str:
        """A sentence on what is known, such as "%rcx is in the region"."""
        if self.index == NONE and state.is_control(self.base):
            return f"{self.name} points into the control area"
        value = state.near(self.base, self.index, self.scale)
        if self.is_control and intervals.known(value):
            return f"{self.name} points to data, not into the control area"
        as_number = state.number(self.base, self.index, self.scale)
        if self.is_number:
            return f"{self.name} is {_wording.number(as_number)}"
        if not intervals.known(value) and intervals.known(as_number):
            return f"{self.name} is {_wording.number(as_number)}, not an address in the region"
        return f"{self.name} {_wording.whereabouts(value)}"


class Loss(NamedTuple):
    origin: int  # the instruction or label that lost the proof
    name: str  # of the value that it lost
    trail: Trail


def from_label(code: Code, fault: int) -> Trail:
    """A shortest path from a label. Empty if none is near enough."""
    following: dict[int, int | None] = {fault: None}
    queue = deque([fault])
    while queue and len(following) < _SEARCH_STEPS:
        at = queue.popleft()
        code.spend(1)
        if code.program.is_label(at):
            trail: Trail = [(at, "decoding starts at this label")]
            while (step := following[trail[-1][0]]) is not None:
                trail.append((step, None))
            return trail
        for source in code.predecessors(at):
            if source not in following:
                following[source] = at
                queue.append(source)
    return []


class _Node(NamedTuple):
    """`need` is not met before the instruction at `at`."""

    at: int
    need: Need
    note: str | None
    following: "_Node | None"


def find_loss(code: Code, fault: int, need: Need, *, after: bool = False) -> Loss | None:
    """Searches back, along edges on which `need` is not met, for the nearest place that lost it.

    With `after`, the need arises once the faulty instruction has run, so that may be the place.
    """
    start = _Node(fault, need, None, None)
    if after:
        start, lost_here = _step_back(code, fault, need, None)
        if lost_here:
            return _loss(start, need)
    queue, seen = deque([start]), {(fault, start.need)}
    drift: _Node | None = None
    while queue and len(seen) < _SEARCH_STEPS:
        node = queue.popleft()
        if code.program.is_root(node.at):
            return _lost_at_label(code, node)
        sources = list(code.predecessors(node.at))
        failing = [source for source in sources if not node.need.met(code.after(source))]
        if not failing:
            status = node.need.status(code.before(node.at))
            note = f"bounds are rounded outward at a branch target: {status}"
            return _loss(node._replace(note=note), node.need)
        for source in failing:
            earlier, lost_here = _step_back(code, source, node.need, node)
            if lost_here:
                return _loss(earlier, node.need)
            if len(failing) < len(sources) and earlier.note is None:
                note = f"another path proves {node.need.name}, but not this one"
                earlier = earlier._replace(note=note)
            elif drift is None and earlier.note and earlier.need == node.need:
                drift = earlier
            if (source, earlier.need) not in seen:
                seen.add((source, earlier.need))
                queue.append(earlier)
    if drift is None or queue:
        return None
    note = f"moves {drift.need.name} in every round of a loop that never checks it"
    return _loss(drift._replace(note=note), drift.need)


def _step_back(code: Code, at: int, need: Need, following: _Node | None) -> tuple[_Node, bool]:
    """For an instruction after which `need` is not met: its node, and whether it is to blame."""
    shape = code.program.shape_at(at)
    assert shape is not None
    result, status = need.value(code.after(at)), need.status(code.after(at))
    if not shape.writes & need.registers:
        if result == need.value(code.before(at)) or need.base == code.policy.stack:
            return _Node(at, need, None, following), False
        return _Node(at, need, f"shows no more than this: {status}", following), True

    written = _wording.register(need.base if shape.writes >> need.base & 1 else need.index)
    source = None if "to data" in status else _copied_from(shape, need)
    if source is None:
        if intervals.known(result) or "number" in status or "control" in status:
            note = f"after this, {status}"
        elif need.is_control and not _loads(shape):
            note = f"writes {written}, and only the guard or a 64-bit copy makes it control"
        elif _loads(shape):
            note = f"loads {written} from memory, so it may be anything"
        else:
            note = f"writes {written} with a value that the analysis cannot bound"
        return _Node(at, need, note, following), True
    if source.met(code.before(at)):
        return _Node(at, need, f"moves {written} too far: {status}", following), True
    note = f"moves {written}" if source == need else f"{written} comes from {source.name}"
    return _Node(at, source, note, following), False


def _copied_from(shape: Shape, need: Need) -> Need | None:
    """The same need of the register that this instruction copies, give or take a constant."""
    if need.is_control:
        copies = shape.control_to == need.base and shape.control_from < RIP
        return replace(need, base=shape.control_from) if copies else None
    effect = shape.effect
    if not isinstance(effect, Effect) or need.index != NONE or effect.register != need.base:
        return None
    if effect.bits < 64 or effect.masked or effect.index != NONE or effect.base >= RIP:
        return None
    return replace(need, base=effect.base)


def _loads(shape: Shape) -> bool:
    instruction = shape.instruction
    is_move = instruction.mnemonic.startswith(("mov", "cmov", "pop", "xchg", "leave"))
    from_memory = any(operand.kind == "memory" for operand in instruction.operands)
    return is_move and from_memory and instruction.category != "STRINGOP"


def _lost_at_label(code: Code, node: _Node) -> Loss:
    need, at = node.need, node.at
    previous = code.previous(at)
    symbol = code.symbols.at(code.program.address + at)
    root = "label" if code.program.is_label(at) else "return site"
    if need.registers >> code.policy.stack & 1 and need.index == NONE:
        note = f"at a {root}, {need.status(code.before(at))}"
    elif symbol is not None and symbol.start == code.program.address + at:
        note = f"the function starts here, and {need.name} may be anything"
    elif previous is not None and previous[1].instruction.mnemonic == "call":
        note = f"the call returns to this {root}, which forgets {need.name}"
    else:
        note = f"any indirect jump may land on this label, so it forgets {need.name}"
    loss = _loss(node._replace(note=note), need)
    return loss._replace(trail=_last_proof(code, at, need) + loss.trail)


def _last_proof(code: Code, label: int, need: Need) -> Trail:
    """The straight run of code that leads to a label, from where it last met the need."""
    trail: Trail = []
    at = label
    while len(trail) < _LOOK_BACK and (previous := code.previous(at)) is not None:
        at, shape = previous
        continues = shape.falls_through or (not trail and shape.instruction.mnemonic == "call")
        if not continues or not need.met(code.after(at)):
            break
        if not need.met(code.before(at)):
            return [(at, f"after this, {need.status(code.after(at))}"), *reversed(trail)]
        trail.append((at, None))
    return []


def _loss(origin: _Node, need: Need) -> Loss:
    trail: Trail = []
    node: _Node | None = origin
    while node is not None:
        trail.append((node.at, node.note))
        node = node.following
    return Loss(origin.at, need.name, trail)
