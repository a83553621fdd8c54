"""Follows the paths from each root within a budget, and turns each hazard met into an example."""

import time
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Sequence

from occlum_verify.crosscheck._decode import REGISTERS
from occlum_verify.crosscheck._domain import BIAS, Domain, symbol
from occlum_verify.crosscheck._libraries import claripy
from occlum_verify.crosscheck._machine import Hazard, Machine, Unmodelled
from occlum_verify.crosscheck._path import Path
from occlum_verify.crosscheck._results import Budget, Coverage, Escape
from occlum_verify.crosscheck._solver import Solver, Undecided, related
from occlum_verify.verifier.report import Step

_STEPS_SHOWN = _INPUTS_SHOWN = 12
_LONGEST_PATH = 4096  # a step copies the path's history
_MOST_WAITING = 2000  # paths kept for the second pass


def search(
    domain: Domain, budget: Budget, suspects: Sequence[int]
) -> tuple[tuple[Escape, ...], Coverage]:
    """The roots nearest before the addresses in `suspects` go first."""
    labels = sorted(domain.roots)
    places = [bisect_right(labels, BIAS + address) - 1 for address in suspects]
    order = dict.fromkeys([labels[place] for place in places if place >= 0] + labels)
    run = _Search(domain, budget)
    run.explore(list(order))
    return tuple(run.escapes[key] for key in sorted(run.escapes)), run.coverage


class _Search:
    def __init__(self, domain: Domain, budget: Budget) -> None:
        self.escapes: dict[tuple[int, str], Escape] = {}
        self.coverage = Coverage(budget, len(domain.roots), len(domain.code))
        self._domain, self._budget = domain, budget
        self._deadline = time.process_time() + budget.seconds
        self._solver = Solver(budget.query_seconds, self._deadline)
        self._machine = Machine(domain, self._examine)
        self._executed: dict[int, int] = {}
        self._visits: Counter[int] = Counter()
        self._incomplete: set[int] = set()

    def explore(self, labels: list[int]) -> None:
        """First every label, with loops and joins cut short. Then on with the paths that were."""
        waiting: deque[Path] = deque()
        for label in labels:
            if self._spent():
                break
            self.coverage.labels_started += 1
            for path in self._first_pass(label):
                if len(waiting) < _MOST_WAITING:
                    waiting.append(path)
                else:
                    self._incomplete.add(label)
        for _ in range(self._budget.deep_steps + self.coverage.steps):
            if not waiting or self.escapes or self._spent():
                break
            waiting += self._step(waiting.popleft())
        coverage = self.coverage
        self._incomplete.update(path.label for path in waiting)
        coverage.labels_exhausted = coverage.labels_started - len(self._incomplete)
        coverage.instructions = len(self._executed)
        coverage.bytes_executed = sum(self._executed.values())
        coverage.checks = self._machine.checks

    def _first_pass(self, label: int) -> list[Path]:
        paths, cut = deque([Path(self._domain, label)]), []
        while paths and not self._spent():
            path = paths.popleft()
            self._visits[path.at] += 1
            if self._visits[path.at] > self._budget.visits:
                cut.append(path)
            else:
                paths += self._step(path)
        return [*cut, *paths]

    def _spent(self) -> bool:
        self.coverage.out_of_time = time.process_time() > self._deadline
        return self.coverage.out_of_time or len(self.escapes) >= self._budget.escapes

    def _step(self, path: Path) -> list[Path]:
        if len(path.trail) >= _LONGEST_PATH:
            self._incomplete.add(path.label)
            return []
        try:
            following = self._machine.step(path)
        except Unmodelled:
            self.coverage.unmodelled += 1
            self._incomplete.add(path.label)
            return []
        self.coverage.steps += 1
        last = path.trail[-1]
        self._executed[last.address] = last.end - last.address
        return following

    def _examine(self, path: Path, hazard: Hazard) -> None:
        key = path.trail[-1].address, hazard.kind
        if key in self.escapes or hazard.condition.is_false():
            return
        try:
            escape = self._example(path, hazard)
        except Undecided:
            self.coverage.undecided += 1
            self._incomplete.add(path.label)
            return
        if escape is not None:
            self.escapes[key] = escape

    def _example(self, path: Path, hazard: Hazard) -> Escape | None:
        names = (*REGISTERS, "rflags", "fs", "gs")
        wanted = [hazard.reached, self._domain.last, *map(symbol, names)]
        wanted += [taken.value for taken in path.inputs]
        goal = hazard.condition
        while (values := self._solver.example(path.constraints, goal, wanted)) is not None:
            if hazard.kind != "jump" or values[0] not in self._domain.labels:
                break
            if self._spent():
                raise Undecided
            goal = claripy.And(goal, hazard.reached != values[0])  # it hit a label by luck
        if values is None:
            return None
        conditions = [hazard.reached, goal, *related(path.constraints, goal)]
        conditions += [each.condition for each in path.constraints if each.branch]
        matter = frozenset().union(*(condition.variables for condition in conditions))
        inputs = [
            (taken.instruction - BIAS, "yields" if taken.source is None else "loads", value)
            for taken, value in zip(path.inputs, values[2 + len(names) :], strict=True)
            if taken.value.variables <= matter
        ]
        steps = path.trail[-_STEPS_SHOWN:]
        return Escape(
            kind=hazard.kind,
            what=hazard.what,
            label=path.label - BIAS,
            path=tuple(Step(address=s.address - BIAS, instruction=s.text(BIAS)) for s in steps),
            reached=values[0],
            region=(self._domain.first, values[1]),
            bias=BIAS,
            registers={n: v for n, v in zip(names, values[2:], strict=False) if n in matter},
            inputs=tuple(inputs[-_INPUTS_SHOWN:]),
            start="label" if path.label in self._domain.labels else "return site",
        )
