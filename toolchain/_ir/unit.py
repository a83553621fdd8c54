"""A program as files, a file as functions, and a function as basic blocks."""

from collections.abc import Callable, Iterable
from itertools import chain

from occlum_verify.toolchain._ir.directives import Case, Note
from occlum_verify.toolchain._ir.insn import (
    BRANCH,
    CALL,
    INDIRECT_JUMP,
    JUMP,
    Insn,
    Unsupported,
    notes,
)
from occlum_verify.toolchain._ir.split import AT_ENTRY
from occlum_verify.toolchain._target import Target

State = dict[int, tuple[int, int]]  # see _analysis/facts.py

_NOTHING = notes([])


class Function:
    """A function with its cold part. All of a file's free-standing assembly counts as one.

    It is `written` if any of its control flow is by hand, and so may not follow the ABI. It is
    `undescribed` if gcc's unwind information does not tell all that it does to the stack.
    """

    def __init__(self, unit: "Unit", name: str, *, written: bool) -> None:
        self.unit = unit
        self.name = name
        self.written = written
        self.undescribed = False
        self.blocks: list[Block] = []
        self.goto_targets: list[Block] = []  # where a computed jump inside it may land

    @property
    def is_irregular(self) -> bool:
        return self.written or self.undescribed


class Block:
    """It is emitted as `lead`, its name, `body`, `after`. Only the body's last item can jump."""

    def __init__(self, function: Function, section: str, line: int, name: str = "") -> None:
        self.function = function
        self.section = section
        self.line = line  # its place in the input
        self.lead: list[Note] = []
        self.name = name
        self.body: list[Insn] = []
        self.after: list[Insn] = []  # code that is not run when the last item jumps
        self.next: Block | None = None  # what it falls into
        self.table: list[Block] | None = None  # where the switch that ends it leads
        self.cases: list[Case] = []  # that table's entries, which are in a later block's lead
        self.labelled = False  # it needs the policy's label
        self.entry = False  # it assumes what a label does, and so asks that of its predecessors
        # Under policy 2 (see split.py):
        self.bias = self.jump_bias = AT_ENTRY  # at its start, and at an indirect jump
        self.depth: int | None = None  # of the stack at its start, in an irregular function
        self.unsplit = 0  # if %rsp is the data stack here: how far below the hole, or MOVING
        # What guarding its accesses found:
        self.facts: State = {}  # known at its end
        self.checks: list[tuple[int, int]] = []  # (position, register) of each that might move

    @property
    def last(self) -> Insn:
        return self.body[-1] if self.body else _NOTHING

    @property
    def falls(self) -> bool:
        return not (self.body and JUMP <= self.body[-1].kind < BRANCH)

    def may_jump_within(self, position: int) -> bool:
        """Whether the item is a switch or a computed goto, and so perhaps no tail call."""
        has_targets = bool(self.table or self.function.goto_targets)
        return has_targets and self.body[position].kind == INDIRECT_JUMP


class Unit:
    """One file. `locate(line, source)` names `file:line` for an instruction at or after `line`."""

    def __init__(self, locate: Callable[[int, str], str]) -> None:
        self.locate = locate
        self.blocks: list[Block] = []  # in the order of the output
        self.functions: list[Function] = []
        self.tail: list[Note] = []  # what follows the last block
        self.named: dict[str, Block] = {}
        self.globals: set[str] = set()
        self.weak: set[str] = set()
        self.aliases: set[str] = set()
        self.alias_of: dict[str, str] = {}
        self.defined_aliases: set[str] = set()  # of weak definitions
        self.landing_pads: set[str] = set()  # where the unwinder may resume a function
        self.before_bytes: set[str] = set()  # a call of these is followed by code in bytes
        self.pointed_to: set[str] = set()  # by data
        self.named_by_data: set[str] = set()  # those, and what an alias stands for
        self.address_taken: set[str] = set()  # by data or by code
        self.data_sizes: dict[str, int] = {}  # the data defined here; 0 if the size is not given
        self.has_static_chain_calls = False
        self.has_trampolines = False
        self.has_trapped = False  # instructions outside the policy have become traps
        self.has_stores = False
        self.in_libc = False
        self.from_llvm = False
        self.optimize = True  # checks that are proven needless may be left out
        self.dead: dict[Block, int] = {}  # liveness's cache, emptied before each pass

    def local(self, name: str) -> Block | None:
        """The block that a branch to `name` is sure to reach, if it is in this file."""
        return None if name in self.weak else self.named.get(name)

    def blame(self, error: Unsupported, block: Block, insn: Insn | None = None) -> Unsupported:
        error.where = self.locate(block.line, insn.source if insn else "")
        return error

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

    def instructions(self) -> set[Insn]:
        return set(chain.from_iterable([block.body for block in self.blocks]))

    def find_entries(self) -> None:
        """Works out which blocks can be reached from afar. Call it after changing that."""
        insns = self.instructions()
        self.address_taken = self.named_by_data.union(*[insn.symbols for insn in insns])
        called = {insn.target for insn in insns if insn.kind == CALL}
        cases = {case for block in self.blocks if block.table for case in block.table}
        for function in self.functions:
            function.goto_targets = []
        for name, block in self.named.items():
            taken = name in self.address_taken
            block.labelled = taken or block in cases or name in self.landing_pads
            block.entry = block.labelled or name in called or name in self.globals
            if taken and name != block.function.name and name not in self.globals:
                block.function.goto_targets.append(block)

    def replace(
        self,
        wanted: Callable[[Insn], object],
        replacement: Callable[[Block, int], Iterable[Insn]],
        *,
        again: bool = False,
    ) -> None:
        """Puts `replacement(block, position)` in the place of each instruction that is `wanted`.

        Sequences are finished, and are not offered. With `again`, the replacements are.
        """
        chosen = {insn for insn in self.instructions() if insn.parts is None and wanted(insn)}
        for function in self.functions if chosen else ():
            for block in function.blocks:
                body = block.body
                position = len(body) if chosen.isdisjoint(body) else 0
                while position < len(body):
                    if body[position] not in chosen:
                        position += 1
                        continue
                    try:
                        new = list(replacement(block, position))
                    except Unsupported as error:
                        error.where = self.locate(block.line, body[position].source)
                        raise
                    body[position : position + 1] = new
                    if again:
                        chosen.update(each for each in new if each.parts is None and wanted(each))
                    else:
                        position += len(new)


class Program:
    """Files that are rewritten together: one when compiling, and all in a whole-program link.

    `exported` is every symbol that other code may use. None means all that are global.
    """

    def __init__(self, units: list[Unit], target: Target, exported: set[str] | None) -> None:
        self.units = units
        self.target = target
        self.exported = exported
        self.has_trampolines = any(unit.has_trampolines for unit in units)
        self.checks_calls = False
        self.shuffled = False
