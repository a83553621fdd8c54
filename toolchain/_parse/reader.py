"""Reads an assembly file into a `Unit` of functions and blocks."""

from occlum_verify.toolchain._ir.directives import Label, Note, Position
from occlum_verify.toolchain._ir.insn import CALL, JUMP, POP, PUSH, TRAP, Insn, make, notes
from occlum_verify.toolchain._ir.isa import SP
from occlum_verify.toolchain._ir.unit import Block, Function, Unit
from occlum_verify.toolchain._parse import outside
from occlum_verify.toolchain._parse.exceptions import landing_pads
from occlum_verify.toolchain._parse.instruction import DOUBTFUL
from occlum_verify.toolchain._parse.listing import Listing
from occlum_verify.toolchain._parse.survey import Survey
from occlum_verify.toolchain._source import (
    LIBC_MARK,
    STATIC_CHAIN_MARK,
    Source,
    Trapped,
    has_stores,
)


def read(source: Source) -> Unit:
    listing = Listing(source)
    unit = Unit(listing.locate)
    unit.has_static_chain_calls = STATIC_CHAIN_MARK in source.text
    unit.in_libc = source.text.endswith(LIBC_MARK)
    unit.has_stores = has_stores(source.text)
    unit.optimize = source.optimize
    unit.landing_pads = landing_pads(source.text)
    unit.before_bytes = listing.before_bytes
    survey = Survey(listing, unit)
    source.trapped = _trap_outside(listing, survey) if DOUBTFUL else None
    unit.has_trapped = source.trapped is not None
    _Blocks(unit, listing, survey).build()
    if "\t.cfi_startproc" not in source.text:
        for function in unit.functions:
            function.undescribed = True
    unit.find_entries()
    return unit


def _trap_outside(listing: Listing, survey: Survey) -> Trapped | None:
    """Puts a trap in the place of each instruction that is outside the policy."""
    doubtful = DOUBTFUL.keys() & survey.statements.values()
    forms = {DOUBTFUL[each] for each in doubtful} - {""}
    barred = outside.forbidden(forms) if forms else set()
    trapped = {each for each in doubtful if not DOUBTFUL[each] or DOUBTFUL[each] in barred}
    if not trapped:
        return None
    places = [index for index, each in survey.statements.items() if each in trapped]
    survey.statements.update(dict.fromkeys(places, make("ud2")))
    first = " ".join(listing.lines[places[0]].split())
    return Trapped(listing.locate(places[0]), first, len(places))


def _without_cold(name: str) -> str:
    """gcc names the cold part of `f` either `f.cold` or `f.cold.N`."""
    stem, _, last = name.rpartition(".")
    return (stem if last.isdigit() and stem.endswith(".cold") else name).removesuffix(".cold")


class _Blocks:
    def __init__(self, unit: Unit, listing: Listing, survey: Survey) -> None:
        self._unit = unit
        self._origins = listing.origins
        self._survey = survey
        self._loose = Function(unit, "", written=True)
        self._functions = {"": self._loose}
        self._current: dict[str, Function] = {}  # by section, like the next
        self._newest: dict[str, Block] = {}
        self._section = ".text"
        self._pending: list[Note] = []

    def build(self) -> None:
        unit, survey, origins, pending = self._unit, self._survey, self._origins, self._pending
        used = self._used_labels()
        block: Block | None = None  # the one that takes the next instruction
        for index, statement in survey.statements.items():
            if isinstance(statement, Insn):
                insn = self._by_hand(index, statement) if index in origins else statement
                if block is None or block.section != self._section:
                    block = self._start(index, "")
                elif pending:
                    block.body.append(notes(pending))
                    pending.clear()
                block.body.append(insn)
                if insn.kind >= JUMP:
                    block.cases = survey.tables.get(index, block.cases)
                    block = None
            elif not isinstance(statement, Label):
                pending.append(statement)
                self._section = survey.sections.get(index, self._section)
                if index in survey.function_ends:
                    self._newest.pop(self._section, None)
                    self._current.pop(self._section, None)
                    block = None
            elif not statement.name.startswith(".L") and index not in origins:
                block = self._start_function(index, statement.name)
            elif statement.name in used:
                block = self._start(index, statement.name)
                block.function.written |= index in origins and not statement.name.startswith(".L")
            else:
                pending.append(statement)
        unit.tail = pending
        unit.functions = [function for function in self._functions.values() if function.blocks]
        for block in unit.blocks:
            if block.cases:
                block.table = [*dict.fromkeys(unit.named[case.label] for case in block.cases)]

    def _used_labels(self) -> set[str]:
        """A label that only debug information names does not start a block."""
        used = self._unit.named_by_data | self._unit.globals | self._unit.landing_pads
        used.update(case.label for table in self._survey.tables.values() for case in table)
        for each in set(self._survey.statements.values()):
            if isinstance(each, Insn):
                used.add(each.target)
                used.update(each.symbols)
        return used

    def _by_hand(self, index: int, insn: Insn) -> Insn:
        file, line = self._origins[index]
        if line:
            self._pending.append(Position(file, line))
        stays = insn.kind == TRAP or (insn.kind >= JUMP and insn.target.startswith(".L"))
        if insn.kind >= CALL and not stays:
            self._current.get(self._section, self._loose).written = True
        if insn.kind in (PUSH, POP) or insn.writes & 1 << SP:
            self._current.get(self._section, self._loose).undescribed = True
        if insn.kind == CALL:
            insn = insn.copy()
            insn.written = True
        return insn

    def _start_function(self, index: int, name: str) -> Block:
        parent = _without_cold(name)
        if parent not in self._functions:
            self._functions[parent] = Function(self._unit, parent, written=False)
        self._current[self._section] = self._functions[parent]
        return self._start(index, name)

    def _start(self, index: int, name: str) -> Block:
        section = self._section
        block = Block(self._current.get(section, self._loose), section, index, name)
        block.lead = self._pending.copy()
        self._pending.clear()
        if section in self._newest:
            self._newest[section].next = block
        self._newest[section] = block
        block.function.blocks.append(block)
        self._unit.blocks.append(block)
        if name:
            self._unit.named[name] = block
        return block
