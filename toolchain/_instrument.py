"""Guards each memory access that the range analysis cannot prove safe, and writes the result."""

import heapq

from occlum_verify.toolchain import _facts as facts
from occlum_verify.toolchain import _isa as isa
from occlum_verify.toolchain._facts import AT_LABEL, STACK, State, reaches
from occlum_verify.toolchain._guards import (
    LABEL,
    STACK_SLACK,
    TO_TRAP,
    TRAP,
    WINDOW_BASE,
    memory_guard,
)
from occlum_verify.toolchain._insn import (
    BRANCH,
    CALL,
    INDIRECT_JUMP,
    JUMP,
    PLAIN,
    POP,
    PUSH,
    RETURN,
    SETTLE,
    STRING,
    TEXT,
    UNLABELLED_CALL,
    Memory,
)
from occlum_verify.toolchain._isa import FLAGS, R32, R64, SP
from occlum_verify.toolchain._unit import RED_ZONE, Block, Unit

_EMITS_NOTHING = ("\t.cfi_", "\t.loc", "\t.file", "#", ".L")


class _Code:
    """A block's instrumented lines, one for each item of its body, and the state after them."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.lines: list[str] = []
        self.guarded: list[int] = []  # the positions whose access has a mem_guard
        self.on_fall: list[str] = []  # runs only when it falls into the next block


def instrument(unit: Unit, profile: str, *, optimize: bool) -> str:
    walker = _Walker(unit, profile, optimize)
    code = walker.solve()
    stubs = _hoist(unit, code) if optimize and profile == "mpx" else {}
    return _write(unit, code, stubs)


class _Walker:
    def __init__(self, unit: Unit, profile: str, optimize: bool) -> None:
        self.unit = unit
        self.mpx = profile == "mpx"
        self.optimize = optimize

    def solve(self) -> dict[Block, _Code]:
        """Walks the blocks until no entry state changes, and keeps the last walk of each."""
        blocks = self.unit.blocks
        place = {block: index for index, block in enumerate(blocks)}
        entries = {block: AT_LABEL for block in blocks if block.entry}
        work = [place[block] for block in entries]
        queued = set(work)
        code: dict[Block, _Code] = {}
        while work:
            index = heapq.heappop(work)
            queued.remove(index)
            block = blocks[index]
            code[block] = self._walk(block, entries[block])
            state, widened = code[block].state, None
            for successor in _inner_successors(self.unit, block):
                new = state
                if successor.name:
                    new = widened = facts.widened(state) if widened is None else widened
                    if successor in entries:
                        new = facts.joined(entries[successor], new)
                if new != entries.get(successor):
                    entries[successor] = new
                    if place[successor] not in queued:
                        queued.add(place[successor])
                        heapq.heappush(work, place[successor])
        for block in blocks:
            if block not in code:
                code[block] = self._walk(block, {})
        return code

    def _walk(self, block: Block, entry: State) -> _Code:
        code = _Code(dict(entry))
        state, lines, data = code.state, code.lines, self.unit.data_sizes
        for position, insn in enumerate(block.body):
            kind, text, memory = insn.kind, insn.text, insn.memory
            if insn.size and memory and memory.key:
                offset = memory.offset
                certain = not insn.op.startswith(isa.PROVES_NOTHING)
                if not (
                    self.optimize
                    and (kind == PLAIN or reaches(state.get(STACK), -8, 16))  # else %rsp is remade
                    and offset is not None
                    and facts.is_safe(state, memory, offset, insn.size)
                ):
                    if self.mpx:
                        text = f"\t{memory_guard(memory.text)};{text}"
                        code.guarded.append(position)
                        certain = True
                    else:
                        operand = "%gs:" + memory.spelled(R32, memory.displacement)
                        text, offset = insn.spelled(memory.text, operand), None
                if certain and kind == PLAIN and offset is not None:
                    facts.learn(state, memory.key, offset)
            if kind > PLAIN:
                text = self._special(block, position, text, state)
            if insn.writes:
                facts.apply(state, insn, data)
            lines.append(text)
        if block.falls and block.next and block.next.entry:
            code.on_fall.append(self._settle(block, len(block.body), state))
        return code

    def _special(self, block: Block, position: int, text: str, state: State) -> str:
        """Handles the implicit accesses, and what a label asks of %rsp."""
        insn = block.body[position]
        kind, before = insn.kind, ""
        if kind == STRING:
            pointers = isa.STRINGS.get(insn.op, (isa.DI,))
            for pointer in pointers:
                if not (self.optimize and reaches(state.get(1 << pointer), 0, 16)):
                    before += self._confine(block, position, pointer, state)
            if before and insn.prefix:  # with a count of zero, the pointers may be anything
                widened = facts.widened(state)
                state.clear()
                state.update(widened)
                return f"\tjrcxz 8f;{before}{text}; 8:"
        elif kind in (PUSH, POP, RETURN) or CALL <= kind <= UNLABELLED_CALL:
            offset = 0 if kind in (POP, RETURN) else -8
            known = facts.widened(state) if kind == RETURN else state  # returns share their code
            if not reaches(known.get(STACK), offset, 8):
                before = self._confine(block, position, SP, state)
            facts.learn(state, STACK, offset)
            facts.move_stack(state, state[STACK], 8 if offset == 0 else -8)
            if kind >= CALL:
                state.clear()
                state.update(AT_LABEL)
                text += f"; {LABEL}" if kind < UNLABELLED_CALL else ""
        elif kind in (SETTLE, INDIRECT_JUMP):
            before = self._settle(block, position, state)
        elif insn.target:
            target = self.unit.local(insn.target)
            if not target or target.entry:
                before = self._settle(block, position, state)
        return before + text

    def _settle(self, block: Block, position: int, state: State) -> str:
        """Code that brings %rsp within what a label assumes."""
        fact = state.get(STACK)
        if fact and fact[0] >= -STACK_SLACK and fact[1] <= STACK_SLACK:
            return ""
        if reaches(fact, 0, 4) and not self.unit.live(block, position, FLAGS):
            facts.learn(state, STACK, 0)
            return "\ttest %eax,(%rsp);"
        return self._confine(block, position, SP, state)

    def _confine(self, block: Block, position: int, register: int, state: State) -> str:
        """Code after which `register` is near the region, and unchanged if it was inside it."""
        name, low = R64[register], R32[register]
        if self.mpx:
            facts.learn(state, 1 << register, 0)
            return f"\t{memory_guard(f'({name})')};"
        flags_live = bool(self.unit.live(block, position, FLAGS))
        # %rsp is never left half made, since a signal's frame goes where it points.
        count = flags_live + (register == SP)
        avoid = (1 << register) & ~STACK
        scratch, before, after = self.unit.borrow(block, position, count, avoid, "%gs:{}(%esp)")
        work = scratch[0] if register == SP else register
        steps = [f"mov {low},{R32[work]}"]
        if flags_live:
            base = R64[scratch[-1]]
            steps += [f"mov {WINDOW_BASE},{base}", f"lea ({base},{R64[work]}),{name}"]
        else:
            steps.append(f"add {WINDOW_BASE},{R64[work]}")
            steps += [f"mov {R64[work]},%rsp"] if register == SP else []
        facts.forget(state, isa.mask(register, *scratch) | (STACK if before else 0))
        state[1 << register] = (0, RED_ZONE + 16 if before and register == SP else 0)
        return "\t" + "; ".join(before + steps + after) + ";"


def _inner_successors(unit: Unit, block: Block) -> list[Block]:
    """The successors whose entry state depends on this block."""
    if block.last.kind == INDIRECT_JUMP:
        return []
    return [each for each in unit.successors(block)[0] if not each.entry]


def _hoist(unit: Unit, code: dict[Block, _Code]) -> dict[Block, list[str]]:
    """Moves a check from a join to the edges that need it, when other edges do not.

    At a loop's head, the back edge has the fact from the round before, so the check runs once, on
    the way in. It moves only past straight-line code: it runs only if its access would have.
    Returns, by branching block, the lines of a stub for checks that its taken edge needs.
    """
    edges: dict[Block, list[tuple[Block, bool]]] = {}
    for block in unit.blocks:
        if block.falls and block.next:
            edges.setdefault(block.next, []).append((block, False))
        if block.last.kind in (JUMP, BRANCH) and (target := unit.local(block.last.target)):
            edges.setdefault(target, []).append((block, True))
    stubs: dict[Block, list[str]] = {}
    for block, incoming in edges.items():
        if block.entry or len(incoming) < 2 or not code[block].guarded:
            continue
        states = [facts.widened(code[source].state) for source, _ in incoming]
        for position in code[block].guarded:
            insn = block.body[position]
            memory, offset = insn.memory, _offset_at_start(block, position)
            if memory is None or offset is None or not _survives_join(memory, offset, insn.size):
                continue
            lacking = [
                edge
                for edge, state in zip(incoming, states, strict=True)
                if not reaches(state.get(memory.key), offset, insn.size)
            ]
            in_loop = any(edge[0].line >= block.line and edge not in lacking for edge in incoming)
            needs_stub = any(taken and source.last.kind == BRANCH for source, taken in lacking)
            if len(lacking) == len(incoming) or (needs_stub and not in_loop):
                continue
            if any(
                taken and source.last.op.startswith(("loop", "jrcxz")) for source, taken in lacking
            ):
                continue
            guard = f"\t{memory_guard(memory.spelled(R64, str(offset)))};"
            for source, taken in lacking:
                if not taken:
                    code[source].on_fall.append(guard)
                elif source.last.kind == JUMP:
                    code[source].lines[-1] = guard + code[source].lines[-1]
                else:
                    stubs.setdefault(source, []).append(guard)
            lines = code[block].lines
            lines[position] = lines[position].replace(f"\t{memory_guard(memory.text)};", "", 1)
    return stubs


def _offset_at_start(block: Block, position: int) -> int | None:
    """The access's displacement in terms of the registers at the start of the block."""
    insn = block.body[position]
    memory = insn.memory
    if memory is None or memory.offset is None or insn.op.startswith(isa.PROVES_NOTHING):
        return None
    offset = memory.offset
    for earlier in block.body[:position]:
        if earlier.kind > PLAIN:
            return None
        if earlier.writes & memory.key & 0xFFFF:
            if (
                memory.index is not None
                or not earlier.sum
                or earlier.sum[:2] != (memory.base, None)
            ):
                return None
            offset += earlier.sum[3]
    return offset


def _survives_join(memory: Memory, offset: int, size: int) -> bool:
    return reaches(facts.widened({memory.key: (-offset, -offset)}).get(memory.key), offset, size)


def _write(unit: Unit, code: dict[Block, _Code], stubs: dict[Block, list[str]]) -> str:
    out: list[str] = []
    waiting: dict[str, list[str]] = {}  # by section: stubs, for the next place not fallen into
    needs_trap = False
    for count, block in enumerate(unit.blocks):
        lines = code[block].lines
        if block in stubs:
            stub, target = f".Lhoisted{count}", block.last.target
            lines[-1] = f"\t{block.last.op} {stub}"
            waiting.setdefault(block.section, []).append(
                f"{stub}:{''.join(stubs[block])} jmp {target}"
            )
        if block.labelled:
            # Unwind and line tables should cover the label too.
            skip = bool(lines) and block.body[0].kind == TEXT
            skip = skip and all(each.startswith(_EMITS_NOTHING) for each in lines[0].split("\n"))
            lines.insert(skip, f"\t{LABEL}")
        out += block.lead
        if block.name:
            out.append(block.name + ":")
        out += lines
        out += code[block].on_fall
        needs_trap = needs_trap or any(TO_TRAP in line for line in lines)
        if not block.falls or not block.next:
            if needs_trap or block.falls:
                out.append(TRAP)
            out += waiting.pop(block.section, ())
            needs_trap = False
    return "\n".join([*out, *unit.tail, ""])
