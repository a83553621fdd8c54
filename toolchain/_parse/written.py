"""Brings hand-written assembly into the form that gcc writes: one plain statement to a line."""

import re

from occlum_verify.toolchain._ir import isa
from occlum_verify.toolchain._ir.insn import Unsupported
from occlum_verify.toolchain._parse.instruction import number

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(rf"{_STRING}|'\\?.'?|/\*|#.*|;|[^\"'/#;]+|.")
_MARKER = re.compile(r'#\s*(\d+) "(.*)"[ \d]*')
_LABEL = re.compile(r"\s*([\w.$]+)\s*:")
_ASSIGNMENT = re.compile(r"([\w.$]+)\s*==?\s*(.*)")
_LOCAL_REFERENCE = re.compile(rf"{_STRING}|(?<![\w.])(\d+)([fb])\b")
_REFUSED = (".macro", ".irp", ".if", ".include", ".intel_", ".code16", ".code32", ".subsection")
_MAX_STATEMENTS = 1 << 22


class Statements:
    """Collects lines. `origins` maps the index of each hand-written one to (file, line)."""

    def __init__(self, name: str) -> None:
        self.lines: list[str] = []
        self.origins: dict[int, tuple[str, int]] = {}
        self._name = name
        self._file, self._line = name, 0
        self._prefix = ""
        self._defined: dict[str, int] = {}  # how often each numeric label has been
        self._repeats: list[tuple[int, list[tuple[str, int]]]] = []

    def add_compiled(self, text: str) -> None:
        """Takes gcc's output, in which #APP and #NO_APP enclose inline assembly."""
        first, *rest = text.split("\n#APP\n")
        self.lines += first.split("\n")
        for part in rest:
            written, _, compiled = ("\n" + part).partition("\n#NO_APP\n")
            self._file, self._line = self._name, 0
            self.add_written(written, counted=False)
            self.lines += compiled.split("\n")

    def add_written(self, text: str, *, counted: bool = True) -> None:
        """Without `counted`, lines keep the last marker's number, as those of an asm do."""
        in_comment = False
        following = self._line + counted
        try:
            for line in text.split("\n"):
                marker = None if in_comment else _MARKER.fullmatch(line)
                if marker:
                    self._file, following = marker[2] or self._name, int(marker[1])
                    continue
                self._line = following
                following += counted
                in_comment = self._add_line(line, in_comment)
            if self._prefix or self._repeats:
                raise Unsupported("a prefix or a .rept is left open")
        except Unsupported as error:
            error.where = f"{self._file}:{self._line}" if self._line else self._file
            raise

    def _add_line(self, line: str, in_comment: bool) -> bool:
        statement, position = "", 0
        while position < len(line):
            if in_comment:
                end = line.find("*/", position)
                in_comment, position = end < 0, len(line) if end < 0 else end + 2
                continue
            match = _TOKEN.match(line, position)
            assert match
            token, position = match[0], match.end()
            if token == "/*":
                in_comment = True
            elif token == ";":
                self._add_statement(statement)
                statement = ""
            elif token[0] == "#" or (token == "/" and not statement.strip()):
                break
            elif token[0] == "'" and token[1:2] not in ("\\", ""):
                statement += str(ord(token[1]))
            else:
                statement += token
        self._add_statement(statement)
        return in_comment

    def _add_statement(self, text: str) -> None:
        while label := _LABEL.match(text):
            self._add_repeatable(label[1] + ":")
            text = text[label.end() :]
        if text.strip():
            self._add_repeatable(text.strip())

    def _add_repeatable(self, text: str) -> None:
        word, *rest = text.split(None, 1)
        if word == ".rept":
            count = number("".join(rest))
            if count is None:
                raise Unsupported(".rept needs a plain number here")
            self._repeats.append((count, []))
        elif word == ".endr" and self._repeats:
            count, body = self._repeats.pop()
            if count * len(body) + len(self.lines) > _MAX_STATEMENTS:
                raise Unsupported(f".rept makes more than {_MAX_STATEMENTS} statements")
            for statement, self._line in body * count:
                self._add_repeatable(statement)
        elif self._repeats:
            self._repeats[-1][1].append((text, self._line))
        elif word.startswith(_REFUSED) and not word.endswith(":"):
            raise Unsupported(
                f"{word} is not supported; write plain AT&T assembly, or use a .S file"
            )
        elif text in isa.PREFIXES:
            self._prefix += text + " "
        else:
            self._add_plain(text)

    def _add_plain(self, text: str) -> None:
        if text.endswith(":"):
            name = text[:-1]
            if name.isdigit():
                self._defined[name] = self._defined.get(name, 0) + 1
                name = f".Lnumeric{name}_{self._defined[name]}"
            line = name + ":"
        else:
            text = _LOCAL_REFERENCE.sub(self._local_label, text)
            if assignment := _ASSIGNMENT.fullmatch(text):
                text = f".set {assignment[1]},{assignment[2]}"
            word, *rest = text.split(None, 1)
            if self._prefix == "rep " and word == "nop":
                self._prefix, word = "", "pause"
            line = "\t".join(["", self._prefix + word.lower(), *rest])
        if self._prefix and line[:2].strip().startswith(".") | line.endswith(":"):
            raise Unsupported("a prefix must come just before its instruction")
        self._prefix = ""
        self.origins[len(self.lines)] = (self._file, self._line)
        self.lines.append(line)

    def _local_label(self, match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        return f".Lnumeric{match[1]}_{self._defined.get(match[1], 0) + (match[2] == 'f')}"
