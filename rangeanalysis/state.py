"""What is known at one point: a dictionary from keys to intervals, kept in flat arrays.

A key names `base + index*scale`, and its interval says where that sum is near. Or it names one
register, and its interval says what number that holds. Or it says that one register is control,
and its interval is (0, 0). A key that is absent has the value TOP.

    bits 0 to 4: base     bits 5 to 9: index     from bit 10: scale + 2; 0: number; 12: control
"""

from occlum_verify.disasm.flat import zeros
from occlum_verify.disasm.registers import NONE
from occlum_verify.rangeanalysis import intervals
from occlum_verify.rangeanalysis.intervals import Interval

_KEYS = 13 << 10  # a scale lies between -1 and 9


def key_of(base: int, index: int, scale: int) -> int:
    return base | index << 5 | (scale + 2) << 10


def near_key(register: int) -> int:
    return key_of(register, NONE, 1)


def number_key(register: int) -> int:
    return register | NONE << 5


def control_key(register: int) -> int:
    return register | NONE << 5 | 12 << 10


def is_number(key: int) -> bool:
    return key >> 10 == 0


def _registers(key: int) -> int:
    """Its base and its index, as bits."""
    return 1 << (key & 31) | 1 << (key >> 5 & 31)


class State:
    def __init__(self) -> None:
        self.count = 0
        self.keys = zeros("i", _KEYS)  # the first `count` are those that are held, in no order
        self._held = zeros("B", _KEYS)  # by key: whether it is among them
        self._bounds = zeros("l", 2 * _KEYS)  # by key: lo and hi, if it is held
        self._mentioned = 0  # the registers of all those keys, as bits

    def get(self, key: int) -> Interval:
        if not self._held[key]:
            return intervals.top()
        return self._bounds[2 * key], self._bounds[2 * key + 1]

    def learn(self, key: int, fact: Interval) -> None:
        """Adds a fact to what is already known under its key."""
        if intervals.known(fact):
            if self._held[key]:
                fact = intervals.meet(fact, (self._bounds[2 * key], self._bounds[2 * key + 1]))
            else:
                self._held[key] = True
                self._mentioned |= _registers(key)
                self.keys[self.count] = key
                self.count += 1
            self._bounds[2 * key] = fact[0]
            self._bounds[2 * key + 1] = fact[1]

    def is_control(self, register: int) -> bool:
        return self._held[control_key(register)] != 0

    def mentions(self, register: int) -> bool:
        return self._mentioned >> register & 1 != 0

    def forget(self, written: int) -> None:
        """Drops every fact about the registers whose bits are set. -1 drops all."""
        if written & self._mentioned:
            kept = mentioned = 0
            for place in range(self.count):
                key = self.keys[place]
                if _registers(key) & written:
                    self._held[key] = False
                else:
                    mentioned |= _registers(key)
                    self.keys[kept] = key
                    kept += 1
            self.count, self._mentioned = kept, mentioned

    def number(self, base: int, index: int, scale: int) -> Interval:
        """`base + index*scale` as a number."""
        value = intervals.make(0, 0) if base == NONE else self.get(number_key(base))
        if index == NONE:
            return value
        return intervals.add(value, intervals.scale(self.get(number_key(index)), scale))

    def near(self, base: int, index: int, scale: int) -> Interval:
        """Where `base + index*scale` is near: as a fact of its own says, or near plus number."""
        if index == NONE:
            return self.get(near_key(base))
        value = self.get(key_of(base, index, scale))
        step = intervals.scale(self.get(number_key(index)), scale)
        value = intervals.meet(value, intervals.add(self.get(near_key(base)), step))
        if scale == 1:
            swapped = intervals.add(self.get(near_key(index)), self.get(number_key(base)))
            value = intervals.meet(value, swapped)
        return value
