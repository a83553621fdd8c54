"""One assembly file as functions and basic blocks, and which registers are live in them."""

import re

from occlum_verify.toolchain import _isa as isa
from occlum_verify.toolchain._insn import BRANCH, INDIRECT_JUMP, JUMP, Insn, NoRoom, parse
from occlum_verify.toolchain._isa import R64

RED_ZONE = 128
_COMPILED_SCRATCH = (isa.R11, isa.R10, isa.R9, isa.R8, isa.CX, isa.DX, isa.SI, isa.DI, isa.AX)
_WRITTEN_SCRATCH = (isa.R11, isa.R10)


class Function:
    """A function with its cold part. All of a file's free-standing assembly counts as one.

    It is `written` if any of its control flow is by hand, and so may not follow the ABI.
    """

    def __init__(self, unit: "Unit", name: str, *, written: bool) -> None:
        self.unit = unit
        self.name = name
        self.written = written
        self.blocks: list[Block] = []
        self.goto_targets: list[Block] = []  # where a computed jump inside it may land


class Block:
    """`lead` is the text before the label. Only the body's last instruction can be a jump."""

    def __init__(self, function: Function, section: str, line: int) -> None:
        self.function = function
        self.section = section
        self.line = line
        self.lead: list[str] = []
        self.name = ""
        self.body: list[Insn] = []
        self.next: Block | None = None  # what it falls into
        self.table: list[Block] | None = None  # the cases of the switch that ends it
        self.labelled = False  # it starts with the policy's label
        self.entry = False  # it assumes what a label does, and so asks that of its predecessors
        self.dead = 0  # registers and flags already found dead at its start

    @property
    def last(self) -> Insn:
        return self.body[-1] if self.body else _NOTHING

    @property
    def falls(self) -> bool:
        return not JUMP <= self.last.kind < BRANCH


_NOTHING = Insn("")


class Unit:
    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: list[str] = []
        self.origins: dict[int, tuple[str, int]] = {}
        self.blocks: list[Block] = []
        self.functions: list[Function] = []
        self.tail: list[str] = []
        self.named: dict[str, Block] = {}
        self.globals: set[str] = set()
        self.weak: set[str] = set()
        self.aliases: set[str] = set()
        self.address_taken: set[str] = set()
        self.data_sizes: dict[str, int] = {}  # the data defined here; 0 if the size is not given
        self.written_calls: set[Insn] = set()  # the direct calls that were written by hand
        self.has_static_chain_calls = False
        self.in_libc = False

    def local(self, name: str) -> Block | None:
        """The block that a branch to `name` is sure to reach, if it is in this file."""
        return None if name in self.weak else self.named.get(name)

    def divert_cases(self, switch: Block, code: list[Insn]) -> None:
        """Makes the table of `switch` lead to each case by way of a block that runs `code`."""
        place = self.blocks.index(switch) + 1
        table = self.blocks[place].lead if place < len(self.blocks) else self.tail
        pads = {}
        for case in switch.table or ():
            pad = pads[case.name] = Block(switch.function, switch.section, switch.line)
            pad.name = f"{case.name}_{switch.line}"
            pad.body = [*code, parse(f"\tjmp {case.name}")]
            pad.labelled = pad.entry = True
            self.named[pad.name] = pad
        for index, line in enumerate(table):
            name, minus, start = line.removeprefix("\t.long\t").partition("-")
            if minus and name in pads:
                table[index] = f"\t.long\t{pads[name].name}-{start}"
        switch.table = list(pads.values())
        self.blocks[place:place] = switch.table

    def locate(self, line: int) -> str:
        """`file:line` in the source, as far as the assembly tells."""
        if line in self.origins:
            file, number = self.origins[line]
            return f"{file}:{number}" if number else file
        for text in reversed(self.lines[:line]):
            if text.startswith("\t.loc "):
                index, number_text = text.split()[1:3]
                files = (re.match(rf'\t\.file {index} .*?"([^"]*)"$', each) for each in self.lines)
                return f"{next((each[1] for each in files if each), self.name)}:{number_text}"
        return self.name

    def locate_insn(self, block: Block, insn: Insn) -> str:
        words = insn.text.split()
        lines = range(block.line, len(self.lines))
        return self.locate(next((n for n in lines if self.lines[n].split() == words), block.line))

    def live(self, block: Block, position: int, wanted: int, *, arguments: bool = True) -> int:
        """Those of `wanted` that may be read, from `block.body[position]` on, before a write.

        Without `arguments`, a call or a jump out of the file reads nothing.
        """
        live = 0
        seen: dict[Block, int] = {}
        work = [(block, position, wanted)]
        while work:
            block, position, open_ = work.pop()
            open_ &= ~live
            successors = []
            for insn in block.body[position:]:
                if insn in self.written_calls and insn.target in self.named:
                    successors.append((self.named[insn.target], open_))
                if insn.op != "call":
                    live |= insn.reads & open_
                elif arguments:
                    live |= (insn.reads | self._arguments(block, insn)) & open_
                open_ &= ~(insn.kills | live)
                if not open_:
                    break
            else:
                inside, leaves = self.successors(block)
                successors += [(each, open_) for each in inside]
                if leaves and arguments:
                    live |= open_ & (self._arguments(block, block.last) | isa.CALLEE_SAVED)
            for successor, carried in successors:
                new = carried & ~(seen.get(successor, 0) | successor.dead)
                if new:
                    seen[successor] = seen.get(successor, 0) | new
                    work.append((successor, 0, new))
        if arguments:
            for each, reached in seen.items():
                each.dead |= reached & ~live
        return live

    def _arguments(self, block: Block, call: Insn) -> int:
        """Only a nested function takes a static chain, and gcc puts a dot in its name."""
        if block.function.written or self.has_static_chain_calls or "." in call.target:
            return isa.ARGUMENTS
        return isa.ARGUMENTS & ~(1 << isa.R10)

    def successors(self, block: Block) -> tuple[list[Block], bool]:
        """Where control goes next in this file, and whether it may leave by a tail call."""
        last = block.last
        if last.kind == INDIRECT_JUMP:
            if block.table is not None:
                return block.table, False
            return block.function.goto_targets, True
        inside = [block.next] if block.next and block.falls else []
        if last.kind < JUMP or not last.target:
            return inside, False
        target = self.named.get(last.target)
        return [*inside, target] if target else inside, not self.local(last.target)

    def free(self, block: Block, position: int, count: int, avoid: int) -> list[int]:
        """Up to `count` registers, outside `avoid`, that are dead before `body[position]`."""
        found: list[int] = []
        for register in _WRITTEN_SCRATCH if block.function.written else _COMPILED_SCRATCH:
            bit = 1 << register
            if len(found) < count and not avoid & bit and not self.live(block, position, bit):
                found.append(register)
        return found

    def borrow(
        self, block: Block, position: int, count: int, avoid: int, slot: str = "{}(%rsp)"
    ) -> tuple[list[int], list[str], list[str]]:
        """`count` scratch registers, and the code that saves and restores any that are live.

        Saving moves %rsp past the red zone, so it is refused if `avoid` holds %rsp.
        """
        found = self.free(block, position, count, avoid)
        if len(found) == count:
            return found, [], []
        taken = avoid | isa.mask(*found, isa.SP)
        saved = [each for each in range(16) if not taken & 1 << each][: count - len(found)]
        if avoid & 1 << isa.SP or len(found + saved) < count:
            raise NoRoom("no register is free to instrument this instruction; leave %r11 unused")
        room = RED_ZONE + 8 * len(saved)
        slots = [(R64[each], slot.format(8 * place)) for place, each in enumerate(saved)]
        before = [f"lea -{room}(%rsp),%rsp", *(f"mov {name},{at}" for name, at in slots)]
        after = [*(f"mov {at},{name}" for name, at in slots), f"lea {room}(%rsp),%rsp"]
        return found + saved, before, after
