# cython: wraparound=False
"""What is known at one point: a short list of facts, each an interval under a key.

A key packs `base | index << 5 | (scale + 1) << 10`, and its fact says where that sum is near. With
0 in place of `scale + 1`, the fact is instead about `base` as a number.
"""

from occlum_verify.disasm import registers
from occlum_verify.disasm.flat import zeros
from occlum_verify.rangeanalysis import intervals
from occlum_verify.rangeanalysis.intervals import Interval

_NONE = registers.NONE
_KEYS = 11 << 10
_MOST_FACTS = 2048  # there are fewer sums than this


def key_of(base: int, index: int, scale: int) -> int:
    return base | index << 5 | (scale + 1) << 10


def number_key(register: int) -> int:
    return key_of(register, _NONE, -1)


def is_number(key: int) -> bool:
    return key >> 10 == 0 and key >> 5 == _NONE


def _mentions(key: int) -> int:
    return 1 << (key & 31) | 1 << (key >> 5 & 31)


class State:
    def __init__(self) -> None:
        self.count = 0
        self.keys = zeros("l", _MOST_FACTS)
        self._bounds = zeros("l", 2 * _MOST_FACTS)
        self._places = zeros("i", _KEYS)  # 1 + where each key stands in the list, or 0
        self._mentioned = 0  # at least the registers that some fact is about

    def get(self, key: int) -> Interval:
        place = self._places[key]
        if place == 0:
            return intervals.top()
        return self._bounds[2 * place - 2], self._bounds[2 * place - 1]

    def learn(self, key: int, fact: Interval) -> None:
        if intervals.known(fact):
            place = self._places[key]
            if place:
                fact = intervals.meet(fact, self.get(key))
            else:
                self.keys[self.count] = key
                self.count += 1
                self._places[key] = place = self.count
                self._mentioned |= _mentions(key)
            self._bounds[2 * place - 2] = fact[0]
            self._bounds[2 * place - 1] = fact[1]

    def mentions(self, register: int) -> bool:
        """False only if no fact is about the register."""
        return self._mentioned >> register & 1 != 0

    def forget(self, written: int) -> None:
        """Drops every fact about the registers whose bits are set."""
        if self._mentioned & written:
            self._mentioned &= ~written
            for place in range(self.count - 1, -1, -1):
                if _mentions(self.keys[place]) & written:
                    self._drop(place)

    def _drop(self, place: int) -> None:
        """The last fact takes the place of this one."""
        self.count -= 1
        key, last = self.keys[place], self.keys[self.count]
        self.keys[place] = last
        self._bounds[2 * place] = self._bounds[2 * self.count]
        self._bounds[2 * place + 1] = self._bounds[2 * self.count + 1]
        self._places[last] = place + 1
        self._places[key] = 0

    def number(self, base: int, index: int, scale: int) -> Interval:
        """`base + index*scale` as a number."""
        value = intervals.make(0, 0) if base == _NONE else self.get(number_key(base))
        if index == _NONE:
            return value
        return intervals.add(value, intervals.scale(self.get(number_key(index)), scale))

    def near(self, base: int, index: int, scale: int) -> Interval:
        """Where `base + index*scale` is near: as a fact of its own says, or near plus number."""
        value = self.get(key_of(base, index, scale))
        if index == _NONE:
            return value
        step = intervals.scale(self.get(number_key(index)), scale)
        value = intervals.meet(value, intervals.add(self.get(key_of(base, _NONE, 1)), step))
        if scale == 1:
            swapped = intervals.add(self.get(key_of(index, _NONE, 1)), self.get(number_key(base)))
            value = intervals.meet(value, swapped)
        return value
