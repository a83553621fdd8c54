"""What a vault adds to the generator: its guard, near misses, and later uses of its pointer."""

from tests.assurance.closed_loop.encode import GS, Memory, Relative, op
from tests.assurance.closed_loop.generate import PROBES, SLOT
from tests.assurance.closed_loop.generate_split import SplitGenerator

_MOVES = (b"\x88", b"\x89", b"\x8a", b"\x8b")


class VaultGenerator(SplitGenerator):
    def __init__(self, rng):
        super().__init__(rng)
        self._kinds += [self._vault] * 24 + [self._branch_into_vault] * 3

    def _vault(self):
        rng, register = self._rng, self._any()

        def usually():
            return self._any() if self._rarely(0.05) else register

        slot = 0x10010 + rng.choice((-16, -8, -8, 8, 1, -4)) * self._rarely(0.06)
        guard = [
            op(rng.choice((b"\x89", b"\x8b")), usually(), usually(), self._rarely(0.05)),
            op(b"\x03", usually(), Memory(None, slot), not self._rarely(0.03), GS),
            self._move(Memory(usually(), self._offset() * self._rarely(0.2))),
        ]
        guard = self._twisted(guard) if self._rarely(0.15) else guard
        if self._rarely(0.3):
            self._near.append(register)
        # So that the mov often lands on a page of canaries, and the run goes on.
        aim = [op(b"\x81", 4, register, False) + b"\xff\x0f\0\0"] * self._rarely(0.6)
        return [*aim, *guard, *[SLOT] * self._rarely(0.5)]

    def _move(self, memory):
        rng = self._rng
        if self._rarely(0.06):
            memory = memory._replace(index=self._index())
        if self._rarely(0.1):
            opcode, digit, wide, prefix, _ = rng.choice(PROBES)
            return op(opcode, digit, memory, wide, prefix)
        prefix = rng.choice((b"\x66", b"\x66", b"\x64", b"\x65", b"\x67")) * self._rarely(0.15)
        return op(rng.choice(_MOVES), self._any(), memory, self._rarely(0.5), prefix)

    def _branch_into_vault(self):
        guard = self._vault()
        skipped = sum(map(len, guard[self._rng.randrange(len(guard) + 1) :]))
        return [Relative(self._condition(), self._place + 1, -skipped), *guard]
