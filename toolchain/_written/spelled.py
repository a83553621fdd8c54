"""Sorts the data in a code section into instructions, which are decoded, and tables, which move.

Bytes are instructions if control reaches them: by falling into them, by a branch, or by a label
that is typed as a function. No table stays, since `mpx` cannot read code and a table may hold a
label's magic.
"""

import re

from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.insn import operation
from occlum_verify.toolchain._parse.instruction import SYMBOL, UNKNOWN, number
from occlum_verify.toolchain._written import gas
from occlum_verify.toolchain._written.disassembly import Decoded, decoded, variables
from occlum_verify.toolchain._written.lines import Line
from occlum_verify.toolchain._written.names import ASSIGNMENTS
from occlum_verify.toolchain._written.sections import code_sections

_NUMBERS = "byte [248]byte short value h?word int long quad octa zero skip space fill nops?"
_OTHERS = r"asci[iz] string\d* float single double tfloat [su]leb128 incbin dc\.\w"
_SPELLS = re.compile(rf"\t\.({_NUMBERS.replace(' ', '|')})(\t|$)")
DATA = re.compile(rf"\t\.({(_NUMBERS + ' ' + _OTHERS).replace(' ', '|')})(\t|$)")
_ALIGNMENTS = ("\t.align", "\t.p2align", "\t.balign")
_ENDS_FUNCTION = ("\t.size", "\t.cfi_endproc")
_ABOUT_CODE = ("\t.cfi_", "\t.loc\t", "\t.loc ")
_TYPE = re.compile(r"\t\.type\s+([\w.$]+)\W+(?:STT_)?(func|object)", re.IGNORECASE)
_STOPS = {"jmp", "ret", UNKNOWN, *isa.TRAPS}
_SMALL = 64  # lines, of a run that is decoded along with others before it is known to be code


def is_needed(lines: list[Line]) -> bool:
    return any(line.origin and (DATA.match(line.text) or _has_fill(line)) for line in lines)


def _has_fill(line: Line) -> bool:
    return line.text.startswith(_ALIGNMENTS) and bool([*line.rest.split(","), ""][1].strip())


def _is_instruction(line: Line) -> bool:
    return line.text[:1] == "\t" and line.text[1:2] not in ".#"


def _operation(text: str) -> str:
    words = (each for each in text.split() if each not in isa.PREFIXES | isa.IGNORED_PREFIXES)
    return operation(next(words, "nop"))


def _measures(line: Line, labels: set[str]) -> bool:
    if line.text.startswith(ASSIGNMENTS):
        return "." in SYMBOL.findall(line.rest)
    return line.word == ".size" and line.rest.split(",")[0].strip() in labels


def _is_known(found: Decoded) -> bool:
    return bool(found.text) and UNKNOWN not in found.text


def sorted_out(lines: list[Line], flags: list[str]) -> tuple[list[Line], set[str]]:
    """The new lines, and the routines of which a call is followed by bytes."""
    file = _File(lines, flags)
    for section in file.sections:
        _Section(file, *section).run()
    new = [each for index, line in enumerate(file.lines) for each in file.new.get(index, (line,))]
    return new, file.before_bytes


class _File:
    def __init__(self, lines: list[Line], flags: list[str]) -> None:
        self.lines = lines = [
            each for line in lines for each in line.saying(*line.text.split("\n"))
        ]
        self.sections = list(code_sections(lines))
        self.new: dict[int, list[Line]] = {}
        self.before_bytes: set[str] = set()
        self.code: set[str] = set()  # labels, like the next three
        self.objects: set[str] = set()
        self.globals: set[str] = set()
        self.in_data: set[str] = set()
        self.runs: dict[int, range] = {}  # of data in code, by where each starts
        self._flags = flags
        self._decoded: dict[int, tuple[list[Decoded], range]] = {}
        for line in lines:
            if _is_instruction(line):
                if _operation(line.text) in isa.TRANSFERS:
                    self.code.add(line.text.split()[-1].partition("@")[0])
            elif typed := _TYPE.match(line.text):
                (self.objects if typed[2].lower() == "object" else self.code).add(typed[1])
            elif line.word in (".globl", ".global", ".weak"):
                self.globals.update(SYMBOL.findall(line.rest))
            elif line.origin and _SPELLS.match(line.text):
                self.in_data.update(SYMBOL.findall(line.rest))
        for _, _, indices in self.sections:
            start = end = -1
            for index in indices:
                if lines[index].origin and DATA.match(lines[index].text):
                    start, end = start if index == end else index, index + 1
                    self.runs[start] = range(start, end)
        given = {each.partition("=")[0] for each in gas.values(flags, "--defsym")}
        self._constants = variables(lines) | given

    def is_before_instruction(self, run: range) -> bool:
        return run.stop < len(self.lines) and _is_instruction(self.lines[run.stop])

    def leads_to_instruction(self, run: range) -> bool:
        """Whether one follows that could not be reached in any other way."""
        for index in range(run.stop, len(self.lines)):
            line = self.lines[index]
            if not (DATA.match(line.text) or line.text.startswith(_ABOUT_CODE + ASSIGNMENTS)):
                return _is_instruction(line)
        return False

    def instructions(self, run: range) -> tuple[list[Decoded], range]:
        """What the run's numbers say, and the lines that say it: a prefix takes in the next."""
        if run.start not in self._decoded:
            small = (each for each in self.runs.values() if len(each) <= _SMALL)
            runs = {run, *(each for each in small if each.start not in self._decoded)}
            self._decode([self._numbers(each) for each in runs])
            self._decode(
                [
                    range(each.start, each.stop + 1)
                    for each in runs
                    if self.is_before_instruction(each) and self._ends_in_prefix(each)
                ]
            )
        return self._decoded[run.start]

    def _numbers(self, run: range) -> range:
        """As much of its start as depends on no address."""
        for index in run:
            line = self.lines[index]
            if not _SPELLS.match(line.text) or set(SYMBOL.findall(line.rest)) - self._constants:
                return range(run.start, index)
            if line.word in (".zero", ".skip", ".space", ".fill"):  # a buffer is not worth decoding
                if (number(line.rest.split(",")[0]) or 0) > 1 << 12:
                    return range(run.start, index)
        return run

    def _ends_in_prefix(self, run: range) -> bool:
        found, used = self._decoded[run.start]
        return used == run and bool(found) and found[-1].is_prefix

    def _decode(self, groups: list[range]) -> None:
        self._decoded.update({each.start: ([], each) for each in groups})
        if groups := [each for each in groups if each]:
            for group, found in zip(groups, decoded(self.lines, groups, self._flags), strict=True):
                self._decoded[group.start] = found, group


class _Section:
    def __init__(self, file: _File, name: str, writable: bool, indices: list[int]) -> None:
        self._writable = writable
        self._file = file
        self._name = name
        self._indices = indices
        self._last = ""  # the instruction that control falls from, if it does
        self._between: list[int] = []  # the statements since the last instruction or data
        self._tables: list[list[int]] = []
        self._in_table = False
        self._fallen_into: set[int] = set()  # of the tables, which leave a trap behind

    def run(self) -> None:
        file, done = self._file, 0
        for index in self._indices:
            line = file.lines[index]
            if index in file.runs:
                run = file.runs[index]
                done = self._decode(run) if self._is_code(run) else self._move(run)
            elif index < done:
                continue
            elif _is_instruction(line):
                self._end_table(is_last=False)
                self._follow(line.text)
            else:
                if line.text.startswith(_ENDS_FUNCTION):
                    self._last = ""
                elif line.origin and _has_fill(line) and not (self._last or self._labels()):
                    size, _, *most = line.text.split(",")  # what it adds is never run
                    file.new[index] = line.saying(",,".join([size, *most]))
                self._between.append(index)
        self._end_table(is_last=True)
        self._place_tables()

    def _follow(self, text: str) -> None:
        self._last, self._between = "" if _operation(text) in _STOPS else text, []

    def _lead(self) -> list[int]:
        """The statements that belong to what comes next, and not to a function that has ended."""
        lines, between = self._file.lines, self._between
        ends = [
            at for at, each in enumerate(between) if lines[each].text.startswith(_ENDS_FUNCTION)
        ]
        lead = between[ends[-1] + 1 :] if ends else between
        # A table's size may be given between its label and its data.
        sized = ends and lines[between[ends[-1]]].rest.split(",")[0].strip() in self._file.objects
        return between if sized else lead

    def _labels(self) -> list[Line]:
        return [line for index in self._lead() if (line := self._file.lines[index]).label]

    def _is_code(self, run: range) -> bool:
        file, labels = self._file, self._labels()
        names = {line.label for line in labels}
        if names & file.objects:
            return False
        if names & file.code or (names and file.leads_to_instruction(run)):
            return True
        if any(not line.origin and re.fullmatch(r"\.L(BB)?[\d_]+", line.label) for line in labels):
            return True  # a case of the compiler's switch
        written = [line for line in labels if line.origin]
        if self._last and not (written and _operation(self._last) == "call"):
            return True
        last = file.lines[run[-1]]
        if written and last.word == ".byte" and number(last.rest.split(",")[-1].strip()) == 0xC3:
            found = file.instructions(run)[0]
            if found and all(map(_is_known, found)) and _operation(found[-1].text) == "ret":
                raise written[-1].refusal(
                    "these bytes may be a function or a table; say which, "
                    "with .type NAME,@function or .type NAME,@object"
                )
        return False

    def _decode(self, run: range) -> int:
        file, first = self._file, self._file.lines[run.start]
        self._end_table(is_last=False)
        if self._last and _operation(self._last) == "call":
            file.before_bytes.add(self._last.split()[-1])
        found, used = file.instructions(run)
        texts: list[str] = []
        self._last = "nop"
        for each in found:
            if not each.text:
                raise first.refusal(
                    f"control reaches the bytes {each.code.hex(' ')}, which are only part of an "
                    "instruction; write it by name, or keep data in .rodata"
                )
            texts.append(each.text)
            self._follow(each.text)
            if not self._last and not all(map(_is_known, found)):
                break  # the rest is data that no label names
        if used.stop < run.stop and self._last:
            raise file.lines[used.stop].refusal(
                "control reaches this data, which is text or depends on an address; "
                "write instructions by name, and keep data in .rodata"
            )
        end = max(used.stop, run.stop)
        file.new.update({index: [] for index in range(run.start, end)})
        file.new[run.start] = first.saying(*texts)
        return end

    def _move(self, run: range) -> int:
        if not self._in_table:
            self._tables.append([])
        self._tables[-1] += [*(self._between if self._in_table else self._lead()), *run]
        if self._last:
            self._fallen_into.add(len(self._tables) - 1)
        self._in_table, self._last, self._between = True, "", []
        return run.stop

    def _end_table(self, *, is_last: bool) -> None:
        """What marks the table's end, or measures it, goes with it."""
        if not self._in_table:
            return
        self._in_table = False
        file, table = self._file, self._tables[-1]
        lines = [file.lines[index] for index in self._between]
        inside = {file.lines[index].label for index in table}
        count = 0
        for place, line in enumerate(lines):
            if line.label:
                if not self._marks_end(line, lines[place + 1 :], is_last):
                    break
                count = place + 1
            elif _measures(line, inside):
                count = place + 1
        table += self._between[:count]
        del self._between[:count]

    def _marks_end(self, line: Line, following: list[Line], is_last: bool) -> bool:
        file, name = self._file, line.label
        if name in file.code or not line.origin:
            return False
        later = [each for each in following if each.label]
        if is_last or (later and any(each.text.startswith(_ALIGNMENTS) for each in following)):
            return True
        if name in file.globals and name not in file.objects:
            return False
        starts = any(each.label in file.globals or not each.origin for each in later)
        is_target = any(each.label in file.code for each in later)
        return starts or (is_target and name not in file.in_data)

    def _place_tables(self) -> None:
        file, lines = self._file, self._file.lines
        moved = [
            [i for i in table if lines[i].origin and not lines[i].text.startswith(_ABOUT_CODE)]
            for table in self._tables
        ]
        has_pointers = any(
            lines[index].word in (".quad", ".8byte") and SYMBOL.search(lines[index].rest)
            for table in moved
            for index in table
        )
        name, flags = (".data", "aw?") if has_pointers or self._writable else (".rodata", "a?")
        enter = f'\t.pushsection\t{name}.of.{self._name.lstrip(".")},"{flags}",@progbits'
        for place, table in enumerate(moved):
            members = set(table)
            for index in table:
                line = lines[index]
                before = [] if index - 1 in members else [enter]
                before += ["\t.balign\t16"] if index == table[0] else []
                after = [] if index + 1 in members else ["\t.popsection"]
                file.new[index] = line.saying(*before, line.text, *after)
            if place in self._fallen_into:
                file.new[table[0]][:0] = lines[table[0]].saying("\tud2")
