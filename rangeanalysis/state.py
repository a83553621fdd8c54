"""What is known at one point: some facts, each an interval under a key.

A register's own number is the key of what it holds as a number, and that plus _NEAR of where it is
near. The keys from _SUM on pack `base | index << 5 | (scale + 1) << 10`, and their facts say where
that sum is near. Those are rare, so they are listed, while a mask tells which others are held.
"""

from occlum_verify.disasm.flat import zeros
from occlum_verify.disasm.registers import NONE
from occlum_verify.rangeanalysis import intervals
from occlum_verify.rangeanalysis.intervals import Interval

_NEAR, _SUM = 32, 64
_KEYS = _SUM + (11 << 10)
_MOST_FACTS = 2048  # there are fewer keys in use than this
_ONE = 1  # compiled, a plain 1 would be shifted as 32 bits

# The 64 bits leave different remainders by 67.
_KEY_OF_BIT = bytes(next((k for k in range(_SUM) if 2**k % 67 == r), 0) for r in range(67))


def key_of(base: int, index: int, scale: int) -> int:
    if index == NONE:
        return _NEAR + base
    return _SUM + (base | index << 5 | (scale + 1) << 10)


def number_key(register: int) -> int:
    return register


def is_number(key: int) -> bool:
    return key < _NEAR


def _terms(key: int) -> int:
    """The two registers of a sum, as bits."""
    return 1 << ((key - _SUM) & 31) | 1 << ((key - _SUM) >> 5 & 31)


class State:
    def __init__(self) -> None:
        self.count = 0
        self._sums = 0
        self.keys = zeros("l", _MOST_FACTS)  # those of the sums; of all facts after list_keys
        self._listed = zeros("B", _KEYS)
        self._held = 0  # a bit for each key below _SUM; no key reaches the sign bit
        self._bounds = zeros("l", 2 * _KEYS)

    def _holds(self, key: int) -> bool:
        return (self._held >> key & 1 if key < _SUM else self._listed[key]) != 0

    def _hold(self, key: int) -> None:
        self.count += 1
        if key < _SUM:
            self._held |= _ONE << key
        else:
            self._listed[key] = True
            self.keys[self._sums] = key
            self._sums += 1

    def get(self, key: int) -> Interval:
        if not self._holds(key):
            return intervals.top()
        return self._bounds[2 * key], self._bounds[2 * key + 1]

    def learn(self, key: int, fact: Interval) -> None:
        if intervals.known(fact):
            if self._holds(key):
                fact = intervals.meet(fact, self.get(key))
            else:
                self._hold(key)
            self._bounds[2 * key] = fact[0]
            self._bounds[2 * key + 1] = fact[1]

    def mentions(self, register: int) -> bool:
        """False only if no fact is about the register."""
        return self._holds(register) or self._holds(_NEAR + register) or self._sums != 0

    def forget(self, written: int) -> None:
        """Drops every fact about the registers whose bits are set. -1 drops all."""
        lost = self._held & (written | written << _NEAR)
        self._held -= lost
        while lost:
            lost &= lost - 1
            self.count -= 1
        for place in range(self._sums - 1, -1, -1):
            if _terms(self.keys[place]) & written:
                self._listed[self.keys[place]] = False
                self.count -= 1
                self._sums -= 1
                self.keys[place] = self.keys[self._sums]

    def list_keys(self) -> int:
        """Puts the key of every fact at the start of `keys`, and returns how many there are."""
        held = self._held
        for place in range(self._sums, self.count):
            lowest = held & -held
            self.keys[place] = _KEY_OF_BIT[lowest % 67]
            held -= lowest
        return self.count

    def number(self, base: int, index: int, scale: int) -> Interval:
        """`base + index*scale` as a number."""
        value = intervals.make(0, 0) if base == NONE else self.get(number_key(base))
        if index == NONE:
            return value
        return intervals.add(value, intervals.scale(self.get(number_key(index)), scale))

    def near(self, base: int, index: int, scale: int) -> Interval:
        """Where `base + index*scale` is near: as a fact of its own says, or near plus number."""
        value = self.get(key_of(base, index, scale))
        if index == NONE:
            return value
        step = intervals.scale(self.get(number_key(index)), scale)
        value = intervals.meet(value, intervals.add(self.get(key_of(base, NONE, 1)), step))
        if scale == 1:
            swapped = intervals.add(self.get(key_of(index, NONE, 1)), self.get(number_key(base)))
            value = intervals.meet(value, swapped)
        return value
