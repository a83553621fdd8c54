"""Guards each memory access that the range analysis cannot prove safe, and writes the result."""

import functools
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
from occlum_verify.toolchain._hoist import Code, checks_base, hoist
from occlum_verify.toolchain._insn import (
    BRANCH,
    CALL,
    INDIRECT_CALL,
    INDIRECT_JUMP,
    PLAIN,
    POP,
    PUSH,
    RETURN,
    SETTLE,
    STRING,
    TEXT,
    UNLABELLED_CALL,
    Insn,
    Memory,
    Unsupported,
)
from occlum_verify.toolchain._isa import FLAGS, R32, R64, SP
from occlum_verify.toolchain._unit import RED_ZONE, Block, Unit

_JUMP_ALIGNMENT = ("\t.p2align 4,,10", "\t.p2align 3")
_TIGHT_LOOP = 4  # blocks, with no call and no jump
_EMITS_NOTHING = ("\t.cfi_", "\t.loc", "\t.file", "#", ".L")


def instrument(unit: Unit, profile: str, *, optimize: bool) -> str:
    walker = _Walker(unit, profile, optimize)
    code = walker.solve()
    stubs = hoist(unit, code) if optimize and profile == "mpx" else {}
    return _write(unit, code, stubs)


class _Walker:
    def __init__(self, unit: Unit, profile: str, optimize: bool) -> None:
        self.unit = unit
        self.mpx = profile == "mpx"
        self.optimize = optimize
        self._held: tuple[Memory, int] | None = None  # a checked address, and the scratch it is in

    def solve(self) -> dict[Block, Code]:
        """Walks the blocks until no entry state changes, and keeps the last walk of each."""
        blocks = self.unit.blocks
        place = {block: index for index, block in enumerate(blocks)}
        entries = {block: AT_LABEL for block in blocks if block.entry}
        work = [place[block] for block in entries]
        queued = set(work)
        code: dict[Block, Code] = {}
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

    def _walk(self, block: Block, entry: State) -> Code:
        code = Code(dict(entry))
        state, lines, data = code.state, code.lines, self.unit.data_sizes
        self._held = None
        for position, insn in enumerate(block.body):
            text, memory = insn.text, insn.memory
            try:
                if memory and insn.size and memory.registers:
                    text = self._access(block, position, memory, code)
                if insn.kind > PLAIN:
                    self._held = None
                    text = self._special(block, position, text, state)
            except Unsupported as error:
                error.where = self.unit.locate_insn(block, insn)
                raise
            if insn.writes:
                facts.apply(state, insn, data)
                if self._held and insn.writes & (self._held[0].registers | 1 << self._held[1]):
                    self._held = None
            lines.append(text)
        if block.falls and block.next and block.next.entry:
            code.on_fall.append(self._settle(block, len(block.body), state))
        return code

    def _access(self, block: Block, position: int, memory: Memory, code: Code) -> str:
        """The instruction, made safe as far as its explicit operand goes."""
        insn, state = block.body[position], code.state
        plain = insn.kind == PLAIN
        text = insn.text
        # A push or pop may have to remake %rsp first, and that changes what is known.
        if not (
            self.optimize
            and facts.is_safe(state, memory, insn.size)
            and (plain or reaches(state.get(STACK), -8, 16))
        ):
            if not self.mpx:
                return _through_gs(insn)
            if checks_base(memory, memory.offset, insn.size):
                register = memory.base or 0
            elif plain and (table := facts.table_of(state, memory, insn.size)) is not None:
                register = table
                facts.learn(state, 1 << table, 0)
            else:
                return self._through_scratch(block, position, memory, code)
            text = memory_guard(register) + text
            if not code.restored & 1 << register:
                code.guarded.append((position, register))
        if plain and memory.index is None and not insn.op.startswith(isa.PROVES_NOTHING):
            facts.learn(state, memory.registers, memory.offset or 0)
        return text

    def _through_scratch(self, block: Block, position: int, memory: Memory, code: Code) -> str:
        """Computes the address in a register, checks that, and makes the access through it."""
        insn, state = block.body[position], code.state
        if self._held and self.optimize and not _has_high_byte(insn):
            held, register = self._held
            same = (held.base, held.index, held.scale) == (memory.base, memory.index, memory.scale)
            if same and held.offset is not None and memory.offset is not None:
                distance = memory.offset - held.offset
                if reaches((0, 0), distance, insn.size) and insn.kind == PLAIN:
                    return insn.spelled(memory.text, f"{distance}({R64[register]})")

        avoid = insn.reads | insn.writes | (0xFF00 if _has_high_byte(insn) else 0)
        if insn.kind != PLAIN or any(
            isa.REGISTERS.get(each, (0,))[0] == SP for each in insn.operands
        ):
            avoid |= STACK
        else:
            avoid &= ~STACK
        before: list[str] = []
        after: list[str] = []
        if insn.op in isa.OVERWRITES and len(insn.operands) == 2 and insn.kills & ~FLAGS & ~STACK:
            register = insn.result  # a load is about to replace it anyway
        else:
            (register,), before, after = self.unit.borrow(block, position, 1, avoid)
        address, guard = memory.text, ""
        if before:
            code.restored |= 1 << register
            if not reaches(state.get(STACK), -RED_ZONE - 8, 8):
                guard = self._confine(block, position, SP, state)
            if memory.base == SP:
                address = memory.spelled(R64, f"{RED_ZONE + 8}+({memory.displacement or 0})")
        facts.forget(state, 1 << register)
        self._held = None if before else (memory, register)
        setup = "; ".join([*before, f"lea {address},{R64[register]}"])
        access = insn.spelled(memory.text, f"({R64[register]})")
        return "; ".join([f"{guard}\t{setup};{memory_guard(register)}{access}", *after])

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
            # The sequences of these two may hold a branch target.
            known = facts.widened(state) if kind in (RETURN, INDIRECT_CALL) else state
            if not reaches(known.get(STACK), offset, 8):
                before = self._confine(block, position, SP, state)
            if kind < CALL:
                facts.move_stack(state, offset, 8 if kind == POP else -8)
            else:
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
            return memory_guard(register)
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


@functools.cache
def _through_gs(insn: Insn) -> str:
    memory = insn.memory
    assert memory
    if "@" in memory.displacement:  # as refuses @tpoff beside 32-bit registers; this is the same
        return "\t.byte 0x67;" + insn.spelled(memory.text, "%gs:" + memory.text)
    return insn.spelled(memory.text, "%gs:" + memory.spelled(R32, memory.displacement))


def _inner_successors(unit: Unit, block: Block) -> list[Block]:
    """The successors whose entry state depends on this block."""
    if block.last.kind == INDIRECT_JUMP:
        return []
    return [each for each in unit.successors(block)[0] if not each.entry]


def _has_high_byte(insn: Insn) -> bool:
    """%ah and its like cannot be encoded beside %r8 to %r15."""
    return any(operand in isa.HIGH_BYTES for operand in insn.operands)


def _worth_aligning(unit: Unit) -> set[Block]:
    """gcc pads before jump targets. Keeping that only for tight loops pays for some labels."""
    found = {block for block in unit.blocks if block.function.written}
    for place, block in enumerate(unit.blocks):
        if block.last.kind == BRANCH and (head := unit.named.get(block.last.target)):
            recent = unit.blocks[max(0, place + 1 - _TIGHT_LOOP) : place + 1]
            loop = recent[recent.index(head) :] if head in recent else []
            if loop and not any(CALL <= insn.kind <= RETURN for each in loop for insn in each.body):
                found.add(head)
    return found


def _write(unit: Unit, code: dict[Block, Code], stubs: dict[Block, list[str]]) -> str:
    out: list[str] = []
    waiting: dict[str, list[str]] = {}  # by section: stubs, for the next place not fallen into
    needs_trap = False
    aligned = _worth_aligning(unit)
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
        if not block.lead or block in aligned:
            out += block.lead
        else:
            out += [line for line in block.lead if line not in _JUMP_ALIGNMENT]
        if block.name:
            out.append(block.name + ":")
        out += lines
        out += code[block].on_fall
        needs_trap = needs_trap or TO_TRAP in "".join(lines)
        if not block.falls or not block.next:
            if needs_trap or block.falls:
                out.append(TRAP)
            out += waiting.pop(block.section, ())
            needs_trap = False
    return "\n".join([*out, *unit.tail, ""])
