"""Stage 4: runs every block until the states at their entries settle.

A block starts at a root or a branch target, and runs on past conditional branches to the next.
Entry states only ever weaken, and a block runs again whenever its own does, so its last run has
checked it against the least fixed point.

A quick analysis follows only the stack pointers, except in a block that looks at other registers,
and so can skip the quiet instructions. It knows less, so the full one would prove all that it
proves, budget aside.
"""

from collections.abc import Callable
from heapq import heappop, heappush

from occlum_verify.disasm.faults import Breach, Faults
from occlum_verify.disasm.flat import zeros
from occlum_verify.disasm.layout import Layout
from occlum_verify.disasm.program import Program
from occlum_verify.disasm.registers import RIP, RSP
from occlum_verify.rangeanalysis import intervals, state
from occlum_verify.rangeanalysis.transfer import Machine

# The budget, so that time and memory stay linear: a flat part, plus so much for each byte of code.
# A step is one instruction run, or one fact carried past it.
FREE_STEPS, STEPS_PER_BYTE = 1 << 26, 32
FREE_WORDS, WORDS_PER_BYTE = 1 << 22, 1


def analyse(program: Program, layout: Layout, faults: Faults) -> "Analysis":
    """Under policy 2, compiled code needs little but the stack pointers, so try that first."""
    if layout.policy.split and not faults.kept:
        doubts = Faults()
        analysis = Analysis(program, layout, doubts, True)
        if not doubts.kept:
            return analysis
        del analysis  # and its memory
    return Analysis(program, layout, faults, False)


class Analysis:
    def __init__(self, program: Program, layout: Layout, faults: Faults, quick: bool) -> None:
        self.quick = quick
        self._others = (1 << RIP) - 1 & ~(1 << RSP | 1 << layout.policy.stack)
        self.machine = Machine(program, layout)
        self.steps = 0
        self._state = self.machine.state
        self._program = program
        self._faults = faults
        self._budget = FREE_STEPS + STEPS_PER_BYTE * program.size
        # An entry state is [whether it is queued, count], then [key, lo, hi] for each fact.
        self._words = zeros("l", FREE_WORDS + WORDS_PER_BYTE * program.size, program.size // 4)
        self._used = 1
        self._entries = zeros("i", program.size + 1)  # where each block's state is, or 0
        self._sweep = 0
        self._behind: list[int] = []  # a heap of the blocks to run again
        self._failed: set[int] = set()
        self._settled = False
        try:
            self._solve()
        except _OverBudget as stop:
            message = "the analysis would need more time or memory than code of this size is given"
            faults.add("analysis-budget", program.address + stop.args[0], message)
            self._failed.clear()  # to report them would mean more runs
        self._settled = True
        for start in sorted(self._failed):
            self._run(start, None, quick)

    def replay(self, start: int, visit: Callable[[int], object]) -> None:
        """Runs a block again, and calls `visit` with each position while `machine` holds the state
        before it; last with the position that the block falls through to, if any."""
        if self._program.is_root(start) or self._entries[start]:
            self._run(start, visit, False)

    def _solve(self) -> None:
        """One sweep over the blocks. Those that change behind it settle before it moves on."""
        self._sweep = self._program.next_block(0)
        while self._sweep < self._program.size:
            start = self._sweep
            reached = self._entries[start] or self._program.is_root(start)
            end = self._run(start, None, self.quick) if reached else start
            while self._behind:
                self._run(heappop(self._behind), None, self.quick)
            # Only stage 1 faults put the start of one block inside an instruction of another.
            self._sweep = self._program.next_block(max(end, start + 1))

    def _run(self, start: int, visit: Callable[[int], object] | None, quick: bool) -> int:
        """Returns where the block ends."""
        program, machine = self._program, self.machine
        self._enter(start)
        at, last = start, False
        while not last:
            if quick:
                self._state.forget(self._others)
                at, skipped = program.skip_quiet(at), at
                self.steps += at - skipped
                if at != skipped and program.starts_block(at):
                    if self._edge(at) and (unfit := machine.label_breach()) is not None:
                        self._fail(start, skipped, unfit)
                    break
            shape = program.shape_at(at)
            if shape is None:
                break
            if quick and shape.looks_afar:
                return self._run(start, visit, False)
            self.steps += 1 + self._state.count
            if self.steps > self._budget and not self._settled:
                raise _OverBudget(at)
            if visit is not None:
                visit(at)
            breach = machine.check(shape, at)
            if quick and shape.makes_return_site:
                unfit = machine.label_breach()
                machine.enter_label()  # so that a function is entered in one state, and runs once
            else:
                machine.step(shape, at)
                unfit = machine.label_breach() if shape.needs_label_state else None
            to_root = shape.direct and self._edge(shape.target(program.code, at))
            following = at + shape.length
            last = not shape.falls_through or program.starts_block(following)
            if last and shape.falls_through:
                to_root |= self._edge(following)
            if to_root and not shape.needs_label_state:
                unfit = machine.label_breach()
            if last and shape.falls_through and visit is not None:
                visit(following)
            if breach is not None and visit is None:
                self._fail(start, at, breach)
            if unfit is not None and visit is None:
                self._fail(start, at, unfit)
            at = following
        return at

    def _enter(self, start: int) -> None:
        if self._program.is_root(start):
            self.machine.enter_label()
            return
        self._state.forget(-1)
        entry = self._entries[start]
        self._words[entry] = False
        for number in range(self._words[entry + 1]):
            word = entry + 2 + 3 * number
            self._state.learn(self._words[word], (self._words[word + 1], self._words[word + 2]))

    def _edge(self, target: int) -> bool:
        """Carries the state to `target`, unless that is a root. Returns whether it is."""
        if not 0 <= target < self._program.size:
            return False  # stage 1 has reported this edge
        if self._program.is_root(target):
            return True
        if self._settled:
            return False
        entry = self._entries[target]
        changed = self._weaken(entry) if entry else self._store(target)
        entry = self._entries[target]
        if changed and target <= self._sweep and not self._words[entry]:
            self._words[entry] = True
            heappush(self._behind, target)
        return False

    def _store(self, target: int) -> bool:
        entry, count = self._used, self._state.count
        self._used += 2 + 3 * count
        if self._used > len(self._words):
            raise _OverBudget(target)
        self._entries[target] = entry
        self._words[entry + 1] = count
        for number in range(count):
            word, key = entry + 2 + 3 * number, self._state.keys[number]
            fact = intervals.widen(self._state.get(key), state.is_number(key))
            self._words[word] = key
            self._words[word + 1] = fact[0]
            self._words[word + 2] = fact[1]
        return True

    def _weaken(self, entry: int) -> bool:
        changed = False
        self.steps += self._words[entry + 1]
        for number in range(self._words[entry + 1]):
            word = entry + 2 + 3 * number
            key, old = self._words[word], (self._words[word + 1], self._words[word + 2])
            fact = self._state.get(key)
            if not intervals.within(fact, old[0], old[1]):
                fact = intervals.join(old, intervals.widen(fact, state.is_number(key)))
                self._words[word + 1] = fact[0]
                self._words[word + 2] = fact[1]
                changed = True
        return changed

    def _fail(self, start: int, at: int, breach: Breach) -> None:
        """A check that fails once fails on every later run, so it is reported after the last."""
        if self._settled:
            self._faults.add(breach[0], self._program.address + at, breach[1])
        else:
            self._failed.add(start)


class _OverBudget(Exception):
    pass
