"""The interval operations are as precise as the policy asks. tests/assurance proves them sound."""

import pytest

from occlum_verify.rangeanalysis import intervals

TOP = intervals.top()
POWERS = [1 << k for k in range(41)]
EDGES = sorted({sign * (power + d) for power in POWERS for d in (-1, 0, 1) for sign in (1, -1)})


def test_widening_rounds_outward_and_no_further_than_the_floor():
    steps = sorted([0, *POWERS, *(-power for power in POWERS)])
    for value in (edge for edge in EDGES if abs(edge) <= 2**40):
        lo, hi = intervals.widen((value, value), False)
        assert lo == max(step for step in steps if step <= value)
        assert value <= hi <= min(step for step in steps if step >= value)


def test_a_numbers_upper_bound_rounds_to_all_ones():
    for value in (edge for edge in EDGES if 0 <= edge < 2**40):
        assert intervals.widen((0, value), True) == (0, (1 << value.bit_length()) - 1)
    assert intervals.widen((-2000, -1500), True) == (-2048, -1024)


@pytest.mark.parametrize("is_number", [False, True])
def test_widening_has_few_results_and_gives_up_past_2_to_the_40(is_number):
    results = {intervals.widen((value, value), is_number) for value in EDGES}
    assert len({hi for _, hi in results}) < 90
    for wide in (TOP, (0, 2**40 + 1), (-(2**40) - 1, 0)):
        assert intervals.widen(wide, is_number) == TOP


@pytest.mark.parametrize("is_number", [False, True])
def test_widening_is_monotone_so_the_order_of_work_cannot_matter(is_number):
    bounds = [intervals.widen((0, value), is_number)[1] for value in EDGES]
    assert bounds == sorted(bounds)


def test_the_window_base_survives_widening_and_nothing_else_becomes_it():
    lo, hi = base = intervals.window_base()
    assert intervals.widen(base, False) == base
    assert intervals.widen((lo, hi + 1), False)[1] > hi
    assert intervals.add(base, (0, 2**32 - 1)) == (0, 0)


def test_crossed_bounds_stay_small_enough_never_to_wrap():
    assert intervals.widen((2**50, -(2**50)), False) == (2**40, -(2**40))
    lo, hi = intervals.make(2**62, -(2**62))
    assert 2**40 <= lo < 2**60
    assert hi == -lo


def test_nothing_brings_an_unknown_back():
    crossed = intervals.make(2**62, -(2**62))
    assert not intervals.known(TOP)
    assert intervals.add(TOP, crossed) == intervals.add(crossed, TOP) == TOP
    assert intervals.join(TOP, crossed) == TOP
    assert [intervals.scale(TOP, factor) for factor in (-1, 1, 9)] == [TOP] * 3
    assert all(abs(9 * bound) < 2**63 for bound in TOP)


@pytest.mark.parametrize(
    ("number", "bits", "expected"),
    [
        ((3, 200), 8, (3, 200)),
        ((3, 256), 8, (0, 255)),
        ((259, 300), 8, (3, 44)),
        ((-8, -2), 16, (65528, 65534)),
        ((-1, 0), 32, (0, 2**32 - 1)),
        (TOP, 16, (0, 65535)),
    ],
)
def test_truncation(number, bits, expected):
    assert intervals.truncate(number, bits) == expected


@pytest.mark.parametrize(
    ("number", "constant", "expected"),
    [
        ((0, 7), 255, (0, 7)),
        ((5, 700), 255, (0, 255)),
        ((-1, 7), 255, (0, 255)),
        (TOP, 0, (0, 0)),
        ((0, 7), -1, TOP),
    ],
)
def test_masking(number, constant, expected):
    assert intervals.mask(number, constant) == expected
