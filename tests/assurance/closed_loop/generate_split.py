"""What policy 2 adds to the generator: calls, returns, control values and switches of %rsp."""

from tests.assurance.closed_loop.encode import GS, R15, RSP, Memory, Relative, number, op, short
from tests.assurance.closed_loop.generate import PROBES, SLOT, Generator

RET = b"\xc3"
_OTHER_RETURNS = (b"\xc2\x08\x00", b"\xc2\x01\x00", b"\xf3\xc3", b"\x66\xc3", b"\x48\xc3", b"\xcb")
_STEPS = (1, -1, 4, -4, 8, -8, 8, -8, 16, 4096, -4104, 8192)
# mov both ways, and what resembles it: add, or, xchg, cmove and movsxd.
_COPIES = (b"\x8b",) * 12 + (b"\x89", b"\x03", b"\x0b", b"\x87", b"\x0f\x44", b"\x63")


class SplitGenerator(Generator):
    stack = R15

    def __init__(self, rng):
        super().__init__(rng)
        self._kinds += [self._call] * 6 + [self._return, self._control_branch] * 2
        self._kinds += [self._control, self._control_load, self._switch] * 4
        self._kinds += [self._control_copy, self._control_arithmetic, self._frame] * 2
        self._kinds += [self._three_blocks] * 2

    def program(self, profile):
        self._controls = [RSP]
        return super().program(profile)

    def _ending(self):
        return [RET] if self._rarely(0.8) else super()._ending()

    def _any(self):
        return R15 if self._rarely(0.04) else super()._any()

    def _control_value(self):
        return self._any() if self._rarely(0.05) else self._rng.choice(self._controls[-2:])

    def _label(self):
        self._controls = [RSP]
        return super()._label()

    def _transfer(self):
        """A guarded call needs no label after it."""
        parts = super()._transfer()
        return parts[:-1] if self._rarely(0.4) else parts

    def _call(self):
        """Often of the program's ending, and often in the hope that the callee changes nothing."""
        if self._rarely(0.6):
            self._near, self._numbers, self._controls = [R15], [], [RSP]
        target = self._target() if self._rarely(0.5) else (self._count + 2,)
        head = self._rng.choice((b"\x67", b"\xf2", b"\x66", b"\x48")) * self._rarely(0.05)
        return [Relative(head + b"\xe8", *target), *[SLOT] * self._rarely(0.5)]

    def _return(self):
        """A branch skips it, so that what follows is reached too."""
        code = self._rng.choice(_OTHER_RETURNS) if self._rarely(0.15) else RET
        return [Relative(self._condition(), self._place + 1), code]

    def _control_branch(self):
        """A join of a control value with another, or an edge into a return site."""
        skipped = self._rng.choice((self._control, self._control_copy, self._call, self._confine))
        return [Relative(self._condition(), self._place + 1), *skipped()]

    def _control(self, register=None):
        rng = self._rng
        register = self._any() if register is None else register
        self._controls.append(register)
        mask = rng.choice((-1, -2, -4, -7, -16, 8, 0x78)) if self._rarely(0.12) else -8
        opcode, size = (b"\x81", 4) if self._rarely(0.2) else (b"\x83", 1)
        slot = 0x10008 + rng.choice((-8, 8, 1, -4)) * self._rarely(0.06)
        added = self._any() if self._rarely(0.06) else register
        guard = [
            op(opcode, 4, register, self._rarely(0.06)) + number(mask, size),
            op(b"\x03", added, Memory(None, slot), not self._rarely(0.03), GS),
        ]
        guard = self._twisted(guard) if self._rarely(0.15) else guard
        return [*guard, *[SLOT] * self._rarely(0.5)]

    def _control_copy(self):
        source, target = self._control_value(), RSP if self._rarely(0.4) else self._any()
        self._controls.append(target)
        return [op(self._rng.choice(_COPIES), target, source, not self._rarely(0.1)), SLOT]

    def _control_arithmetic(self):
        rng, how, register = self._rng, self._rng.randrange(4), self._control_value()
        if how == 0:
            return [op(b"\x8d", register, Memory(register, rng.choice(_STEPS))), SLOT]
        if how == 1:
            return [op(b"\xff", rng.randrange(2), register), SLOT]
        return [op(b"\x81", rng.choice((0, 5)), register) + number(rng.choice(_STEPS)), SLOT]

    def _control_load(self):
        rng = self._rng
        memory = Memory(self._control_value(), rng.choice(_STEPS) * self._rarely(0.15))
        if self._rarely(0.1):
            memory = memory._replace(index=self._index())
        if self._rarely(0.15):
            opcode, digit, wide, prefix, _ = rng.choice(PROBES)
            opcode, wide, prefix = rng.choice(((opcode, wide, prefix), (b"\x89", True, b"")))
            return [op(opcode, digit, memory, wide, prefix)]
        prefix = rng.choice((b"\x64", b"\x65", b"\x66", b"\x67")) * self._rarely(0.05)
        return [op(b"\x8b", self._any(), memory, not self._rarely(0.05), prefix), SLOT]

    def _three_blocks(self):
        """A fact crosses a block that the quick analysis skips, and which may end it."""
        register, new_block = self._any(), b"\x75\x00"
        first = self._confine(register) + self._access(Memory(register))[: self._rarely(0.8)]
        middle = op(self._rng.choice(_COPIES), self._any(), self._any())
        return [*first, new_block, middle, new_block, *self._access(Memory(register))]

    def _frame(self):
        return [op(b"\x8d", R15, Memory(R15, self._offset())), *self._access(Memory(R15))]

    def _stack(self):
        return super()._stack() if self._rarely(0.3) else self._switch()

    def _switch(self):
        """%rsp goes to the data stack and, as a rule, comes back."""
        saved, how = self._rng.choice(self.registers), self._rng.randrange(8)
        there = [op(b"\x8b", RSP, self._pointer()), *super()._stack(), *[SLOT] * self._rarely(0.3)]
        back = op(b"\x8b", RSP, saved)
        if how == 0:
            return there + self._rng.choice((list, self._call, self._return))()
        if how == 1:  # a call from the data stack, whose callee mends %rsp
            call = Relative(b"\xe8", self._place + 1, -len(back))
            return [op(b"\x8b", saved, RSP), *there, call, SLOT, RET, back]
        if how < 5:
            return [op(b"\x8b", saved, RSP), *there, back]
        by_memory = [op(b"\x89", RSP, Memory(R15, -8)), op(b"\x8d", RSP, Memory(R15, -8))]
        return [*by_memory, short(0x58, saved), op(b"\x8b", R15, RSP), *self._control(saved), back]
