"""One instruction and the state before it: what it requires, and what it leaves known."""

from occlum_verify.disasm.accesses import Access
from occlum_verify.disasm.faults import Breach
from occlum_verify.disasm.layout import Layout
from occlum_verify.disasm.policy import BASE_PAGE, CONTROL_SLOT, STACK_SLACK
from occlum_verify.disasm.program import Program
from occlum_verify.disasm.registers import NONE, RIP, RSP
from occlum_verify.disasm.screen import FS
from occlum_verify.disasm.shapes import Shape
from occlum_verify.rangeanalysis import effects, intervals, state
from occlum_verify.rangeanalysis.effects import OPERAND, Effect
from occlum_verify.rangeanalysis.intervals import Interval

_LOW_HALF = 0xFFFFFFFF

_UNPROVEN = "unproven-access", "the address is not shown to be in the region or a guard page"
_RELATIVE = "rip-relative", "the %rip-relative operand is not wholly inside the data segments"
_FS_RANGE = "segment-access", "the offset from %fs reaches more than a guard page from its base"
_GS_RANGE = "segment-access", "a negative offset from %gs lies below the window"
_BIT_OFFSET = "bit-offset", "the bit offset is not shown to be smaller than the operand's width"
_DISAGREES = "lifter-disagrees", "Zydis and VEX disagree on what this instruction does"
_CONTROL = "control-stack", "%rsp is not shown to point into the control area, as it must here"


class Machine:
    def __init__(self, program: Program, layout: Layout) -> None:
        self.state = state.State()
        self._program = program
        self._stack, self._split = layout.policy.stack, layout.policy.split
        name = "%r15" if self._split else "%rsp"
        message = f"{name} is not shown to be within {STACK_SLACK} bytes of the region"
        self._stack_breach = "stack-pointer", f"{message}, as a label requires"
        self._data_start = layout.data_start - program.address
        self._data_end = layout.data_end - program.address

    def enter_label(self) -> None:
        """Assumes a label's state, which `label_breach` demands of every way there."""
        self.state.forget(-1)
        self.state.learn(state.near_key(self._stack), (-STACK_SLACK, STACK_SLACK))
        if self._split:
            self.state.learn(state.control_key(RSP), (0, 0))

    def label_breach(self) -> Breach | None:
        """What a label assumes and the state does not show."""
        if self._split and not self.state.is_control(RSP):
            return _CONTROL
        near = self.state.near(self._stack, NONE, 1)
        return None if intervals.within(near, -STACK_SLACK, STACK_SLACK) else self._stack_breach

    def address(self, access: Access, shape: Shape, at: int) -> Interval:
        """Where an access through registers is near."""
        offset = self._offset(access, shape, at)
        value = self.state.near(access.base, access.index, access.scale)
        return intervals.add(value, (offset, offset))

    def check(self, shape: Shape, at: int) -> Breach | None:
        """What the instruction requires and the state does not show. Changes no fact."""
        for access in shape.accesses:
            if access.segment:
                offset = self._offset(access, shape, at)
                if access.segment != FS:
                    if offset < 0:
                        return _GS_RANGE
                elif not intervals.safe((offset, offset), access.size):
                    return _FS_RANGE
            elif access.base == RIP:
                if not self._in_data(shape, at, access.size):
                    return _RELATIVE
            elif not intervals.safe(self.address(access, shape, at), access.size):
                if not self._exempt(shape, at):
                    return _UNPROVEN
        if shape.bit_offset != NONE:
            offsets = self.state.number(shape.bit_offset, NONE, 1)
            if not intervals.within(offsets, 0, shape.instruction.operand_width - 1):
                return _BIT_OFFSET
        return _DISAGREES if _effect(shape).disagrees else None

    def step(self, shape: Shape, at: int) -> None:
        """Turns the state before the instruction into the state after it.

        Every access counts as safe here: one that is not has the file rejected.
        """
        for access in shape.accesses:
            if access.proves and not self._exempt(shape, at):
                self._learn_inside(access, shape, at)
        if shape.checked is not None and shape.checked.proves and self._program.in_guard(at):
            self._learn_inside(shape.checked, shape, at)
        control = shape.control_from != NONE and self._yields_control(shape, at)
        effect = _effect(shape)
        if effect.register == NONE or (effect.needs_base and not self.state.mentions(effect.base)):
            self.state.forget(shape.writes)
        else:
            self._assign(effect, shape, at)
        if control:
            self.state.learn(state.control_key(shape.control_to), (0, 0))

    def _yields_control(self, shape: Shape, at: int) -> bool:
        if shape.control_from != RIP:
            return self.state.is_control(shape.control_from)
        code = self._program.code
        return self._program.in_guard(at) and shape.displacement(code, at) == CONTROL_SLOT

    def _assign(self, effect: Effect, shape: Shape, at: int) -> None:
        code = self._program.code
        displacement, immediate = shape.displacement(code, at), shape.immediate(code, at)
        operand = state.near_key(OPERAND)
        if effect.relative:
            if self._in_data(shape, at, 1):
                self.state.learn(operand, (0, 0))
        elif displacement == BASE_PAGE:  # an effect names the operand only if it is `%gs:d`
            self.state.learn(operand, intervals.window_base())
        offset = effect.displacement_factor * displacement + effect.immediate_factor * immediate
        constant = intervals.make(offset + effect.constant, offset + effect.constant)
        number = intervals.add(self.state.number(effect.base, effect.index, effect.scale), constant)
        near = intervals.top()
        if effect.bits < 64:
            number = intervals.truncate(number, effect.bits)
            immediate &= _LOW_HALF
        elif not effect.masked:
            near = intervals.add(self.state.near(effect.base, effect.index, effect.scale), constant)
        if effect.masked:
            number = intervals.mask(number, immediate)
        self.state.forget(shape.writes | 1 << OPERAND)
        self.state.learn(state.number_key(effect.register), number)
        self.state.learn(state.near_key(effect.register), near)

    def _exempt(self, shape: Shape, at: int) -> bool:
        """Three moves may reach outside the region, and so prove nothing either: the load of a
        word of the control area, the load in an mpx cfi_guard, and the move in a vault guard."""
        if shape.control_load != NONE and self.state.is_control(shape.control_load):
            return shape.displacement(self._program.code, at) == 0
        return self._program.in_guard(at) and shape.role in ("load", "vault move")

    def _learn_inside(self, access: Access, shape: Shape, at: int) -> None:
        offset = self._offset(access, shape, at)
        key = state.key_of(access.base, access.index, access.scale)
        self.state.learn(key, (-offset - access.slack, -offset))

    def _offset(self, access: Access, shape: Shape, at: int) -> int:
        return access.offset + (
            shape.displacement(self._program.code, at) if access.displaced else 0
        )

    def _in_data(self, shape: Shape, at: int, size: int) -> bool:
        start = at + shape.length + shape.displacement(self._program.code, at)
        return self._data_start <= start and start + size <= self._data_end


def lifter_agrees(shape: Shape) -> bool:
    return not _effect(shape).disagrees


def _effect(shape: Shape) -> Effect:
    effect: Effect | None = shape.effect
    return _find_effect(shape) if effect is None else effect


def _find_effect(shape: Shape) -> Effect:
    effect = effects.effect_of(shape.instruction) if shape.breach is None else effects.NO_EFFECT
    shape.effect = effect
    return effect
