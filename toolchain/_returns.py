"""Decides which functions and call sites need a label, and how each function returns.

A function is closed when every call that can reach it is in sight. If those are few, it returns by
comparing its return address with theirs and jumping directly, and their sites need no label.

A return that is seldom run, or is a small part of what its function costs, is shared with others.
That saves room, and makes its target harder to predict.
"""

from occlum_verify.toolchain import _isa as isa
from occlum_verify.toolchain._guards import LABEL, guarded
from occlum_verify.toolchain._insn import CALL, INDIRECT_JUMP, JUMP, RETURN, UNLABELLED_CALL, parse
from occlum_verify.toolchain._unit import Block, Function, Unit

_MAX_DIRECT_SITES = 4
_MAX_SLOW_SITES = 2  # more compares than this take more room than labels and a shared return
_SLOW_CALLS = 2
_COLD_SECTIONS = (".text.startup", ".text.unlikely", ".text.exit")

# A site in any other section may be one that the linker drops.
_KEPT_SECTIONS = {".text", ".text.hot", *_COLD_SECTIONS}

_Site = tuple[Block, int]


def plan_returns(units: list[Unit], profile: str, exported: set[str] | None) -> None:
    """`exported` is every symbol that code outside `units` may use; None means all globals."""
    graph = _CallGraph(units, exported)
    slow = {each for each in graph.returning if not each.written and _is_slow(each)}
    direct = {
        function: sites
        for function, sites in graph.return_sites.items()
        if sites is not None
        and not function.written
        and (len(sites) <= _MAX_SLOW_SITES or function not in slow)
    }
    # A site needs a label if the function that it calls, or one that this jumps to, is not direct.
    indirect = [each for each in graph.returning if each not in direct] + list(graph.escaping)
    needs_label = graph.with_tail_callers(indirect)
    returns = graph.with_tail_callers([*graph.returning, *graph.escaping])

    names: dict[_Site, str] = {}
    for function in graph.returning:
        if function in direct:
            for site in direct[function]:
                names.setdefault(site, f".Lreturn{len(names)}")
    for function, sites in graph.calls.items():
        for site in sites:
            block, position = site
            call = block.body[position]
            text = call.text
            if site in names:
                shared = f".globl {names[site]}; .hidden {names[site]}; " if len(units) > 1 else ""
                text += f"; {shared}{names[site]}:"
            if function in needs_label:
                text += f" {LABEL}" if site in names else f"; {LABEL}"
            elif function not in returns:
                text += "; ud2"
            block.body[position] = call.changed(text, UNLABELLED_CALL)

    shared_returns: dict[tuple[Unit, str], list[Block]] = {}
    for count, (function, blocks) in enumerate(graph.returning.items()):
        if function in direct:
            text = _direct_return([names[site] for site in direct[function]])
        elif function.written:
            text = _guarded_return(profile, isa.R11, isa.R10)
        elif function in slow:
            for block in blocks:
                if function.unit.in_libc:
                    block.body[-1] = parse("\tjmp __occlum_return")
                else:  # within a section, so that the linker can still drop one
                    shared_returns.setdefault((function.unit, block.section), []).append(block)
            continue
        else:
            text = _guarded_return(profile, isa.CX, isa.R11)
        _place_return(blocks, text, f".Lleave{count}")
    for count, blocks in enumerate(shared_returns.values()):
        _place_return(blocks, _guarded_return(profile, isa.CX, isa.R11), f".Lshared{count}")


def _is_slow(function: Function) -> bool:
    """Whether every path to a return makes several calls or a system call, or runs cold code."""
    fewest = {function.blocks[0]: 0}
    work = list(fewest)
    while work:
        block = work.pop()
        calls = fewest[block] + _SLOW_CALLS * block.section.startswith(_COLD_SECTIONS)
        for insn in block.body:
            if CALL <= insn.kind < JUMP:
                calls += _SLOW_CALLS if insn.op == "syscall" else 1
        if calls < _SLOW_CALLS and block.last.kind == RETURN:
            return False
        for successor in function.unit.successors(block)[0]:
            if successor.function is function and calls < fewest.get(successor, _SLOW_CALLS):
                fewest[successor] = calls
                work.append(successor)
    return True


def _guarded_return(profile: str, target: int, scratch: int) -> str:
    return f"pop {isa.R64[target]}; {guarded(profile, 'jmp', target, scratch)}"


def _direct_return(sites: list[str]) -> str:
    if not sites:
        return "ud2"
    tests = "".join(f"lea {site}(%rip),%r11; cmp %r11,%rcx; je {site}; " for site in sites[:-1])
    return f"pop %rcx; {tests}jmp {sites[-1]}"


def _place_return(blocks: list[Block], text: str, name: str) -> None:
    """The first return, which gcc lays out as the likeliest, holds the sequence for them all."""
    ret = parse("\tret")
    share = len(blocks) > 1 and text.count(";") > 1
    for block in blocks:
        if not share:
            block.body[-1] = ret.changed(f"\t{text}", RETURN)
        elif block is blocks[0]:
            block.body[-1] = ret.changed(f"\t{name}: {text}", RETURN)
        else:
            block.body[-1] = ret.changed(f"\tjmp {name}", RETURN)


class _CallGraph:
    def __init__(self, units: list[Unit], exported: set[str] | None) -> None:
        self.calls: dict[Function, list[_Site]] = {}
        self.returning: dict[Function, list[Block]] = {}
        self.escaping: dict[Function, None] = {}  # these may jump to code that is out of sight
        self._tail_callers: dict[Function, list[Function]] = {}
        self._tail_callees: dict[Function, list[Function]] = {}
        self._open: list[Function] = []
        self._globals: dict[str, Block] = {}

        taken = {name for unit in units for name in unit.address_taken | unit.weak}
        for unit in units:
            for name in sorted(unit.globals & unit.named.keys()):
                block = unit.named[name]
                if exported is None or name in exported or name in taken:
                    block.labelled = True
                if name not in unit.weak:
                    self._globals[name] = block
        for unit in units:
            for function in unit.functions:
                self._survey(function)
        self.return_sites = self._spread_sites(units)

    def _survey(self, function: Function) -> None:
        unit = function.unit
        own = unit.named.get(function.name)
        if function.written or not own or own.labelled:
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
                    elif self._ends(block, position):
                        block.body[position] = insn.changed(insn.text, UNLABELLED_CALL)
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

    @staticmethod
    def _ends(block: Block, position: int) -> bool:
        """Whether gcc put nothing after this call, and so knows that it does not return."""
        return position + 1 == len(block.body) and not block.next and not block.function.written

    def _spread_sites(self, units: list[Unit]) -> dict[Function, list[_Site] | None]:
        """The sites that each function may return to, or None if unknown or too many."""
        sites: dict[Function, list[_Site] | None] = {
            function: self.calls.get(function, []) for unit in units for function in unit.functions
        }
        for function, own in sites.items():
            if own and len(own) > _MAX_DIRECT_SITES:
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
                    sites[callee] = new if new and len(new) <= _MAX_DIRECT_SITES else None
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
