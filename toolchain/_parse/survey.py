"""Sorts a file's lines into statements, and finds what each symbol is used for."""

from occlum_verify.toolchain._ir.directives import Case, Data, Directive, Label, Note
from occlum_verify.toolchain._ir.insn import INDIRECT_JUMP, Insn, Unsupported
from occlum_verify.toolchain._ir.unit import Unit
from occlum_verify.toolchain._parse.instruction import KNOWN, SYMBOL, number, parse
from occlum_verify.toolchain._parse.listing import Listing
from occlum_verify.toolchain._source import LLVM_MARK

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
_SYMBOL_LINES = tuple(f"\t{word}" for word in _DECLARATIONS | _ASSIGNMENTS)
_ANYWHERE_LINES = _SWITCH_LINES + _SYMBOL_LINES
_PLAIN_DATA = ("\t.string", "\t.asci", "\t.zero")
_CODE, _DATA, _UNLOADED = range(3)


class Survey:
    """Fills in the unit's symbols. Its own results are by the index of a line."""

    def __init__(self, listing: Listing, unit: Unit) -> None:
        self.unit = unit
        self.statements: dict[int, Insn | Note] = {}  # in order; a run of data is one
        self.sections: dict[int, str] = {}  # where a code section starts
        self.function_ends: set[int] = set()
        self.tables: dict[int, list[Case]] = {}  # by the jump that uses each
        self._lines, self._origins = listing.lines, listing.origins
        self._kinds = {".text": _CODE}
        self._section = self._previous = ".text"
        self._stack: list[tuple[str, str]] = []
        self._references: list[str] = []
        self._aliased: list[str] = []
        self._last = -1  # the newest instruction
        self._index = 0
        unit.from_llvm = LLVM_MARK in self._lines[:2]
        try:
            while self._index < len(self._lines):
                self._read_code()
                self._read_data()
        except Unsupported as error:
            error.where = listing.locate(self._index)
            raise
        unit.pointed_to.update(SYMBOL.findall("\n".join(self._references)))
        unit.named_by_data.update(unit.pointed_to, SYMBOL.findall("\n".join(self._aliased)))

    def _read_code(self) -> None:
        """Stops at the line that leaves code."""
        lines, statements = self._lines, self.statements
        for index in range(self._index, len(lines)):
            line = lines[index]
            insn = KNOWN.get(line)
            if insn:
                statements[index], self._last = insn, index
                continue
            self._index = index
            if line.startswith(_INERT_LINES) or not line or line[0] == "#":
                statements[index] = self._as_directive(index)
            elif line[0] != "\t":
                statements[index] = Label(line[:-1])
            elif line[1] != ".":
                statements[index], self._last = parse(line), index
            elif not _is_switch(line):
                statements[index] = self._directive(index, line, _CODE) or self._as_directive(index)
            elif self._switch(index, line) == _CODE:
                statements[index] = self._as_directive(index)
            else:
                return
        self._index = len(lines)

    def _read_data(self) -> None:
        """Starts at the line that left code, and stops after the one that returns to it."""
        lines, start = self._lines, self._index
        kind, table = self._kinds[self._section], ""
        for index in range(start + 1, len(lines)):
            line = lines[index]
            if kind == _UNLOADED and not line.startswith(_ANYWHERE_LINES):
                continue
            self._index = index
            if line.startswith(_INERT_LINES) or not line or line[0] == "#":
                pass
            elif _is_switch(line):
                kind, table = self._switch(index, line), ""
                if kind == _CODE:
                    self._add_data(start, index)
                    self.statements[index], self._index = self._as_directive(index), index + 1
                    return
            elif kind == _UNLOADED and not line.startswith(_SYMBOL_LINES):
                pass
            elif line[0] != "\t":
                self.unit.data_sizes.setdefault(line[:-1], 0)
                table = "-" + line[:-1] if self._is_table(line[:-1]) else ""
            elif table and line.endswith(table):
                self._add_data(start, index)
                word, distance = line.split()[:2]
                case = self.statements[index] = Case(word, distance[: -len(table)], table[1:])
                self.tables.setdefault(self._last, []).append(case)
                start = index + 1
            elif line[1] != ".":
                raise Unsupported(f"code in {self._section}, which is not executable")
            elif not line.startswith(_PLAIN_DATA):
                self._directive(index, line, kind)
        self._add_data(start, len(lines))
        self._index = len(lines)

    def _add_data(self, start: int, end: int) -> None:
        if start < end:
            self.statements[start] = Data(self._lines[start:end])

    def _is_table(self, name: str) -> bool:
        """gcc puts a switch's table right after its jump."""
        jump = self.statements.get(self._last)
        after_jump = isinstance(jump, Insn) and jump.kind == INDIRECT_JUMP
        return (
            after_jump
            and self._last not in self._origins
            and name[:2] == ".L"
            and name[2:].isdigit()
        )

    def _as_directive(self, index: int) -> Note:
        line = self._lines[index]
        if not line:
            return Data([line])
        name, *rest = line.split(None, 1)
        if rest and "," in line and '"' not in line:  # a string, and what is beside it, stay whole
            rest = [part.strip() for part in rest[0].split(",")]
        return Directive(name, *rest, source=line, written=index in self._origins)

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
                if index in self._origins:
                    raise Unsupported("the sandbox has no executable stack")
                self.unit.has_trampolines = True  # which is why gcc asks for one
                self._lines[index] = line.replace('"x"', '""')
            name += _group(details)
            self._kinds.setdefault(name, _kind(name, details[0] if details else None))
            self._section, self._previous = name, self._section
        kind = self._kinds[self._section]
        if kind == _CODE:
            self.sections[index] = self._section
        return kind

    def _directive(self, index: int, line: str, kind: int) -> Label | None:
        """Takes note of what it says. In code, it may turn out to be a label."""
        word, *more = line.split(None, 1)
        rest = more[0] if more else ""
        if word in _DECLARATIONS:
            self._declare(index, word, [part.strip() for part in rest.split(",")], kind)
        elif word in _ASSIGNMENTS:
            return self._assign(word, rest, kind)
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
            raise Unsupported(
                f"{word} in a code section cannot be instrumented: "
                "write instructions by name, and keep data in .rodata"
            )
        return None

    def _assign(self, word: str, rest: str, kind: int) -> Label | None:
        alias, _, value = (part.strip() for part in rest.partition(","))
        if alias == "." and kind == _CODE:
            raise Unsupported("instrumenting moves code, so its position cannot be set")
        self.unit.aliases.add(alias)
        if word == ".weakref":
            self.unit.weak.add(alias)
        elif word != ".symver" and value in self.unit.weak:  # as a constructor's second name is
            self.unit.defined_aliases.add(alias)
        self._aliased.append(alias if word == ".symver" else value)
        if word != ".symver":
            self.unit.alias_of[alias] = value
        return Label(alias) if value == "." and kind == _CODE else None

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
        elif kind == _CODE and index not in self._origins:
            self.function_ends.add(index)


def _group(details: list[str]) -> str:
    """Sections of one name differ if their comdat groups do, or their `unique` numbers."""
    is_apart = len(details) > 2 and ("G" in details[0] or "unique" in details)
    return "," + ",".join(details[2:]) if is_apart else ""


def _kind(name: str, flags: str | None) -> int:
    if name.startswith((".debug", ".note.GNU-stack", ".comment", ".eh_frame", ".gcc_except")):
        return _UNLOADED
    if flags and "x" in flags:
        return _CODE
    return _CODE if name in (".text", ".init", ".fini") or name.startswith(".text.") else _DATA


def _is_switch(line: str) -> bool:
    return line.startswith(_SWITCH_LINES) and line.split()[0] in _SWITCHES
