"""Who calls whom, and so where each function can return to."""

from occlum_verify.toolchain._ir.insn import CALL, INDIRECT_CALL, INDIRECT_JUMP, JUMP, RETURN
from occlum_verify.toolchain._ir.unit import Block, Function, Unit

MAX_SITES = 4
_SLOW_CALLS = 2
COLD_SECTIONS = (".text.startup", ".text.unlikely", ".text.exit")

# A site in any other section may be one that the linker drops.
_KEPT_SECTIONS = {".text", ".text.hot", *COLD_SECTIONS}

Site = tuple[Block, int]


def public_blocks(units: list[Unit], exported: set[str] | None) -> set[Block]:
    """Those that are global, and used by a pointer or from outside."""
    taken = {name for unit in units for name in unit.address_taken | unit.weak}
    return {
        unit.named[name]
        for unit in units
        for name in unit.globals & unit.named.keys()
        if exported is None or name in exported or name in taken
    }


def quick_returns(function: Function) -> set[Block]:
    """Those that some path reaches without several calls, a system call or cold code."""
    found = set()
    fewest = {function.blocks[0]: 0}
    work = list(fewest)
    while work:
        block = work.pop()
        calls = fewest[block] + _SLOW_CALLS * block.section.startswith(COLD_SECTIONS)
        for insn in block.body:
            if CALL <= insn.kind < JUMP:
                calls += _SLOW_CALLS if insn.op == "syscall" else 1
        if calls < _SLOW_CALLS and block.last.kind == RETURN:
            found.add(block)
        for successor in function.unit.successors(block)[0]:
            if successor.function is function and calls < fewest.get(successor, _SLOW_CALLS):
                fewest[successor] = calls
                work.append(successor)
    return found


class CallGraph:
    """`return_sites` maps a function to all the calls that it can return to, or to None."""

    def __init__(self, units: list[Unit], exported: set[str] | None) -> None:
        self.calls: dict[Function, list[Site]] = {}
        self.other_calls: list[Site] = []  # of code that is out of sight
        self.returning: dict[Function, list[Block]] = {}
        self.escaping: dict[Function, None] = {}  # these may jump to code that is out of sight
        self._tail_callers: dict[Function, list[Function]] = {}
        self._tail_callees: dict[Function, list[Function]] = {}
        self._open: list[Function] = []
        self._globals = {
            name: unit.named[name]
            for unit in units
            for name in (unit.globals - unit.weak) & unit.named.keys()
        }
        self.public = public_blocks(units, exported)
        for unit in units:
            for function in unit.functions:
                self._survey(function)
        self.return_sites = self._spread_sites(units)

    def _survey(self, function: Function) -> None:
        unit = function.unit
        own = unit.named.get(function.name)
        if function.written or not own or own.labelled or own in self.public:
            self._open.append(function)
        if function.written:
            self.escaping[function] = None
        for block in function.blocks:
            for position, insn in enumerate(block.body):
                if insn.kind < CALL:
                    continue
                target = unit.local(insn.target)
                if not target and insn.target not in unit.aliases:
                    target = self._globals.get(insn.target)
                if insn.kind == CALL:
                    if target:
                        self.calls.setdefault(target.function, []).append((block, position))
                        if block.section not in _KEPT_SECTIONS:
                            self._open.append(target.function)
                    else:
                        self.other_calls.append((block, position))
                elif insn.kind == INDIRECT_CALL:
                    self.other_calls.append((block, position))
                elif insn.kind == RETURN:
                    self.returning.setdefault(function, []).append(block)
                elif insn.kind >= JUMP and target:
                    if target.function is not function:
                        self._tail_callers.setdefault(target.function, []).append(function)
                        self._tail_callees.setdefault(function, []).append(target.function)
                elif (insn.kind >= JUMP and insn.target) or (
                    insn.kind == INDIRECT_JUMP and block.table is None
                ):
                    self.escaping[function] = None

    def _spread_sites(self, units: list[Unit]) -> dict[Function, list[Site] | None]:
        """The sites that each function may return to, or None if unknown or too many."""
        sites: dict[Function, list[Site] | None] = {
            function: self.calls.get(function, []) for unit in units for function in unit.functions
        }
        for function, own in sites.items():
            if own and len(own) > MAX_SITES:
                sites[function] = None
        sites.update(dict.fromkeys(self._open))
        work = list(self._tail_callees)
        while work:
            caller = work.pop()
            for callee in self._tail_callees.get(caller, ()):
                old, inherited = sites[callee], sites[caller]
                if old is None:
                    continue
                new = None if inherited is None else list(dict.fromkeys(old + inherited))
                if new != old:
                    sites[callee] = new if new and len(new) <= MAX_SITES else None
                    work.append(callee)
        return sites

    def with_tail_callers(self, functions: list[Function]) -> set[Function]:
        found = set(functions)
        work = list(found)
        while work:
            for caller in self._tail_callers.get(work.pop(), ()):
                if caller not in found:
                    found.add(caller)
                    work.append(caller)
        return found
