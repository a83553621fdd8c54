"""Asks whether a path can meet a goal: first of a few of its constraints, at last of them all."""

import time
from collections.abc import Iterator, Sequence

from occlum_verify.crosscheck._domain import END
from occlum_verify.crosscheck._libraries import Expression, claripy
from occlum_verify.crosscheck._path import Constraint


class Undecided(Exception):
    """The solver gave up."""


class Solver:
    def __init__(self, query_seconds: float, deadline: float) -> None:
        self._query_seconds, self._deadline = query_seconds, deadline
        self._known: dict[frozenset[int], bool] = {}

    def example(
        self, constraints: Sequence[Constraint], goal: Expression, wanted: Sequence[Expression]
    ) -> list[int] | None:
        """Values of `wanted` that meet the goal and every constraint, or None if there are none."""
        for some in _subsets(constraints, goal):
            try:
                if not self._satisfiable([goal, *some]):
                    return None
            except Undecided:
                break
        return self._solve([goal, *(each.condition for each in constraints)], wanted)

    def _satisfiable(self, conditions: list[Expression]) -> bool:
        key = frozenset(condition.hash() for condition in conditions)
        if key not in self._known:
            self._known[key] = self._solve(conditions, ()) is not None
        return self._known[key]

    def _solve(
        self, conditions: list[Expression], wanted: Sequence[Expression]
    ) -> list[int] | None:
        seconds = min(self._query_seconds, max(self._deadline - time.process_time(), 1))
        solver = claripy.SolverCacheless(timeout=int(1000 * seconds))
        try:  # As extra constraints they go to z3's incremental solver, which starts much faster.
            if not wanted:
                return [] if solver.satisfiable(extra_constraints=conditions) else None
            found = solver.batch_eval(list(wanted), 1, extra_constraints=conditions)
        except claripy.UnsatError:
            return None
        except claripy.ClaripyError:
            raise Undecided from None
        return list(found[0]) if found else None


def related(constraints: Sequence[Constraint], goal: Expression) -> list[Expression]:
    """The conditions that are tied to the goal through shared symbols."""
    names = set(goal.variables) - {END}
    taken: dict[int, Expression] = {}
    while True:
        before = len(taken)
        for place, (condition, _) in reversed(list(enumerate(constraints))):
            if place not in taken and not names.isdisjoint(condition.variables):
                taken[place] = condition
                names |= condition.variables - {END}
        if len(taken) == before:
            return [taken[place] for place in sorted(taken)]


def _subsets(constraints: Sequence[Constraint], goal: Expression) -> Iterator[list[Expression]]:
    """What cannot be met under some of the constraints cannot be met under all."""
    names = goal.variables - {END}
    touching = [each for each in constraints if not names.isdisjoint(each.condition.variables)]
    yield [each.condition for each in touching[-2:]]
    yield related([each for each in constraints if not each.branch], goal)
