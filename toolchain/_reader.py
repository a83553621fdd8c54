"""Reads an assembly file into a `Unit`: its sections, symbols, jump tables and blocks."""

import re

from occlum_verify.toolchain import _isa as isa
from occlum_verify.toolchain._insn import (
    CALL,
    INDIRECT_JUMP,
    JUMP,
    KNOWN,
    SYMBOL,
    TRAP,
    Insn,
    Unsupported,
    number,
    parse,
)
from occlum_verify.toolchain._source import LIBC_MARK, STATIC_CHAIN_MARK
from occlum_verify.toolchain._unit import Block, Function, Unit

_SWITCHES = {".text", ".data", ".bss", ".section", ".pushsection", ".popsection", ".previous"}
_SWITCH_LINES = tuple(f"\t{word}" for word in _SWITCHES)
_ALIGNMENTS = {".align", ".p2align", ".balign"}
_ASSIGNMENTS = {".set", ".equ", ".equiv", ".eqv", ".weakref", ".symver"}
_DECLARATIONS = {".globl", ".global", ".weak", ".type", ".size", ".comm", ".lcomm"}
_INERT = {
    ".file",
    ".ident",
    ".hidden",
    ".internal",
    ".protected",
    ".local",
    ".extern",
    ".att_syntax",
}
_INERT_LINES = ("\t.cfi_", "\t.loc", "\t.stab")
_SYMBOL_LINES = tuple(f"\t{word}" for word in _DECLARATIONS | _ASSIGNMENTS)  # in any section
_PLAIN_DATA = ("\t.string", "\t.asci", "\t.zero")
_COLD = re.compile(r"\.cold(\.\d+)?$")
_CODE, _DATA, _UNLOADED = range(3)


def read(text: str, name: str, *, compiled: bool) -> Unit:
    """`compiled` says that gcc wrote the text, under the flags that occlum-cc gives it."""
    unit = Unit(name)
    if compiled and "\n#APP\n" not in text:
        unit.lines = text.split("\n")
    else:  # most files have no hand-written part, and are spared this import
        from occlum_verify.toolchain._statements import Statements

        statements = Statements(name)
        if compiled:
            statements.add_compiled(text)
        else:
            statements.add_written(text)
        unit.lines, unit.origins = statements.lines, statements.origins
    unit.has_static_chain_calls = STATIC_CHAIN_MARK in text
    unit.in_libc = text.endswith(LIBC_MARK)
    survey = _Survey(unit)
    survey.run()
    _build_blocks(unit, survey)
    return unit


class _Survey:
    """The first pass: sorts the lines, and finds what each symbol is used for."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.insns: dict[int, Insn] = {}  # all of these are by line
        self.labels: dict[int, str] = {}
        self.sections: dict[int, str] = {}
        self.function_ends: set[int] = set()
        self.tables: dict[int, list[str]] = {}
        self.branched_to: set[str] = set()
        self.called: set[str] = set()
        self._kinds = {".text": _CODE}
        self._section = self._previous = ".text"
        self._stack: list[tuple[str, str]] = []
        self._references: list[str] = []

    def run(self) -> None:
        unit, insns = self.unit, self.insns
        kind, last, table = _CODE, -1, ""
        index = 0
        try:
            for index, line in enumerate(unit.lines):
                if kind == _CODE and line in KNOWN:
                    insns[index], last = KNOWN[line], index
                elif line.startswith(_INERT_LINES) or not line or line[0] == "#":
                    pass
                elif line.startswith(_SWITCH_LINES) and line.split()[0] in _SWITCHES:
                    kind, table = self._switch(index, line), ""
                elif kind == _UNLOADED and not line.startswith(_SYMBOL_LINES):
                    pass
                elif line[0] != "\t":
                    if kind == _CODE:
                        self.labels[index] = line[:-1]
                    else:
                        unit.data_sizes.setdefault(line[:-1], 0)
                        after_jump = last >= 0 and insns[last].kind == INDIRECT_JUMP
                        is_table = after_jump and line[2:-1].isdigit() and line[:2] == ".L"
                        table = "-" + line[:-1] if is_table and last not in unit.origins else ""
                elif table and line.endswith(table):
                    self.tables.setdefault(last, []).append(line.split()[1][: -len(table)])
                elif line[1] == ".":
                    if kind == _CODE or not line.startswith(_PLAIN_DATA):
                        self._directive(index, line, kind)
                elif kind == _CODE:
                    insns[index], last = parse(line), index
                else:
                    raise Unsupported(f"code in {self._section}, which is not executable")
        except Unsupported as error:
            error.where = unit.locate(index)
            raise
        unit.address_taken.update(SYMBOL.findall("\n".join(self._references)))
        for insn in set(insns.values()):
            unit.address_taken.update(insn.symbols)
            (self.called if insn.kind == CALL else self.branched_to).add(insn.target)

    def _switch(self, index: int, line: str) -> int:
        word, _, rest = line[1:].partition("\t") if "\t" in line[1:] else line[1:].partition(" ")
        name, *details = (part.strip().strip('"') for part in rest.split(","))
        if word == ".pushsection":
            self._stack.append((self._section, self._previous))
        if word == ".popsection":
            if not self._stack:
                raise Unsupported(".popsection has no .pushsection")
            self._section, self._previous = self._stack.pop()
        elif word == ".previous":
            self._section, self._previous = self._previous, self._section
        else:
            if word in (".text", ".data", ".bss"):
                name, details = word, [name] if name else []
            if details and details[0].isdigit() and _kind(name, None) == _CODE:
                raise Unsupported("subsections of code cannot be instrumented")
            if name == ".note.GNU-stack" and details[:1] == ["x"]:
                raise Unsupported("the sandbox has no executable stack")
            self._kinds.setdefault(name, _kind(name, details[0] if details else None))
            self._section, self._previous = name, self._section
        kind = self._kinds[self._section]
        if kind == _CODE:
            self.sections[index] = self._section
        return kind

    def _directive(self, index: int, line: str, kind: int) -> None:
        word, *more = line.split(None, 1)
        rest = more[0] if more else ""
        if word in _DECLARATIONS:
            self._declare(index, word, [part.strip() for part in rest.split(",")], kind)
        elif word in _ASSIGNMENTS:
            alias, _, value = rest.partition(",")
            if alias.strip() == "." and kind == _CODE:
                raise Unsupported("instrumenting moves code, so its position cannot be set")
            if value.strip() == "." and kind == _CODE:
                self.labels[index] = alias.strip()
                self.unit.lines[index] = alias.strip() + ":"
            self.unit.aliases.add(alias.strip())
            if word == ".weakref":
                self.unit.weak.add(alias.strip())
            self._references.append(alias if word == ".symver" else value)
        elif word in _INERT:
            pass
        elif kind == _DATA:
            if not rest.lstrip("-").isdigit():
                self._references.append(rest)
        elif word in _ALIGNMENTS:
            fill = [*rest.split(","), ""][1].strip()
            if fill and number(fill) != 0x90:
                raise Unsupported("code can be aligned only with NOPs")
        else:
            values = tuple(number(part.strip()) or 0 for part in rest.split(","))
            if word != ".byte" or values not in isa.SPELLED:
                raise Unsupported(
                    f"{word} in a code section cannot be instrumented: "
                    "write instructions by name, and keep data in .rodata"
                )
            self.insns[index] = parse("\t" + isa.SPELLED[values])

    def _declare(self, index: int, word: str, parts: list[str], kind: int) -> None:
        unit = self.unit
        if not parts[0] or (word == ".weak" and not all(parts)):
            raise Unsupported(f"{word} needs a symbol's name")
        if word in (".globl", ".global", ".weak"):
            unit.globals.update(parts)
            unit.weak.update(parts if word == ".weak" else ())
        elif word == ".type":
            if "gnu_indirect_function" in parts[-1]:
                raise Unsupported(f"{parts[0]} is an ifunc, which musl does not support")
        elif (size := number(parts[min(1, len(parts) - 1)])) is not None:
            if word != ".size" or kind == _DATA:
                unit.data_sizes[parts[0]] = size
        elif kind == _CODE and index not in unit.origins:
            self.function_ends.add(index)


def _kind(name: str, flags: str | None) -> int:
    if name.startswith((".debug", ".note.GNU-stack", ".comment", ".eh_frame", ".gcc_except")):
        return _UNLOADED
    if flags and "x" in flags:
        return _CODE
    return _CODE if name in (".text", ".init", ".fini") or name.startswith(".text.") else _DATA


def _build_blocks(unit: Unit, survey: _Survey) -> None:
    """The second pass. Labels that only debug information names do not start a block."""
    cases = {name for table in survey.tables.values() for name in table}
    used = cases | survey.branched_to | survey.called | unit.address_taken | unit.globals
    loose = Function(unit, "", written=True)
    functions = {"": loose}
    current: dict[str, Function] = {}  # by section, like the next
    newest: dict[str, Block] = {}
    section = ".text"
    block: Block | None = None  # the one that takes the next instruction
    pending: list[str] = []
    tables: dict[Block, list[str]] = {}

    def start_block(index: int, name: str) -> Block:
        new = Block(current.get(section, loose), section, index)
        new.lead, new.name = pending.copy(), name
        pending.clear()
        if section in newest:
            newest[section].next = new
        newest[section] = new
        new.function.blocks.append(new)
        unit.blocks.append(new)
        return new

    insns, labels, origins = survey.insns, survey.labels, unit.origins
    for index, line in enumerate(unit.lines):
        insn = insns.get(index)
        if insn:
            if index in origins:
                if origins[index][1]:
                    pending.append('# {1} "{0}"'.format(*origins[index]))
                if insn.kind == CALL:
                    insn = insn.changed(insn.text, CALL)
                    unit.written_calls.add(insn)
                stays = insn.kind == TRAP or (insn.kind >= JUMP and insn.target.startswith(".L"))
                if insn.kind >= CALL and not stays:
                    current.get(section, loose).written = True
            if block is None or block.section != section:
                block = start_block(index, "")
            elif pending:
                block.body.append(Insn("\n".join(pending)))
                pending.clear()
            block.body.append(insn)
            if insn.kind >= JUMP:
                if index in survey.tables:
                    tables[block] = survey.tables[index]
                block = None
            continue
        name = labels.get(index)
        if name is None:
            section = survey.sections.get(index, section)
            if index in survey.function_ends:
                newest.pop(section, None)
                current.pop(section, None)
                block = None
        elif not name.startswith(".L") and index not in origins:
            parent = _COLD.sub("", name)
            if parent not in functions:
                functions[parent] = Function(unit, parent, written=False)
            current[section] = functions[parent]
            block = unit.named[name] = start_block(index, name)
            continue
        elif name in used:
            block = unit.named[name] = start_block(index, name)
            block.function.written |= index in origins and not name.startswith(".L")
            continue
        pending.append(line)
    unit.tail = pending
    unit.functions = [function for function in functions.values() if function.blocks]

    for block, names in tables.items():
        block.table = [unit.named[name] for name in dict.fromkeys(names)]
    for name, block in unit.named.items():
        taken = name in unit.address_taken
        block.labelled = taken or name in cases
        block.entry = block.labelled or name in survey.called or name in unit.globals
        if taken and name != block.function.name and name not in unit.globals:
            block.function.goto_targets.append(block)
