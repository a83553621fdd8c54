"""Intervals of signed integers, and every operation that the analysis performs on them.

Two are known of each value v, either of which may be TOP:

    number(lo, hi)   lo <= v <= hi, reading v as signed
    near(lo, hi)     first + lo <= v <= last + hi, for the region's first and last bytes

`lo > hi` is legal for a near interval: the window base is near(0, 1 - 2**32). An interval other
than TOP stays within CAP, which is so far below 2**63 that nothing here or on the CPU wraps, and so
far below INFINITE that arithmetic on TOP gives TOP. Every operation is monotone.
"""

from occlum_verify.disasm.policy import GUARD, WINDOW

Interval = tuple[int, int]

_INFINITE = 1 << 58
_CAP = 1 << 56
_WIDEST = 1 << 40
_ONES = 0xFFFFFFFF
_BASE_HI = 1 - WINDOW


def top() -> Interval:
    return -_INFINITE, _INFINITE


def window_base() -> Interval:
    return 0, _BASE_HI


def known(a: Interval) -> bool:
    return a[0] > -_INFINITE


def make(lo: int, hi: int) -> Interval:
    return _limit(lo, hi, _CAP)


def add(a: Interval, number: Interval) -> Interval:
    """Of the same kind as `a`."""
    return make(a[0] + number[0], a[1] + number[1])


def scale(number: Interval, factor: int) -> Interval:
    """For a factor of -1 or from 1 to 9."""
    if factor < 0:
        return -number[1], -number[0]
    return make(number[0] * factor, number[1] * factor)


def truncate(number: Interval, bits: int) -> Interval:
    """The low 8, 16 or 32 bits, zero-extended."""
    ones = _ONES >> (32 - bits)
    if number[0] >> bits == number[1] >> bits:
        return number[0] & ones, number[1] & ones
    return 0, ones


def mask(number: Interval, constant: int) -> Interval:
    """A bitwise and."""
    if constant < 0:
        return top()
    return make(0, min(constant, number[1]) if number[0] >= 0 else constant)


def meet(a: Interval, b: Interval) -> Interval:
    """What two facts about one value say together."""
    return max(a[0], b[0]), min(a[1], b[1])


def join(a: Interval, b: Interval) -> Interval:
    """What holds after two paths merge."""
    return min(a[0], b[0]), max(a[1], b[1])


def widen(a: Interval, is_number: bool) -> Interval:
    """Rounds outward to one of about 80 bounds, so that every loop settles."""
    lo, hi = -_power_up(-a[0]), _power_up(a[1])
    if is_number and a[1] > 0:
        hi = _smear(a[1])
    elif a[1] <= _BASE_HI < hi:
        hi = _BASE_HI  # so that the window base survives a branch
    return _limit(lo, hi, _WIDEST)


def within(a: Interval, lo: int, hi: int) -> bool:
    return a[0] >= lo and a[1] <= hi


def safe(near: Interval, size: int) -> bool:
    """Whether `size` bytes at this address lie in the region or its guards."""
    return within(near, -GUARD, GUARD - size)


def _limit(lo: int, hi: int, limit: int) -> Interval:
    if lo < -limit or hi > limit:
        return top()
    return min(lo, limit), max(hi, -limit)


def _power_up(value: int) -> int:
    """The least of 0 and the powers of two, with either sign, that is not below `value`."""
    if value > 0:
        return _smear(value - 1) + 1
    return -((_smear(-value) + 1) >> 1)


def _smear(value: int) -> int:
    """The least 2**k - 1 that is not below `value`, which is not negative."""
    value |= value >> 1
    value |= value >> 2
    value |= value >> 4
    value |= value >> 8
    value |= value >> 16
    return value | value >> 32
