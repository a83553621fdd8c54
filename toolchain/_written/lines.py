"""Splits hand-written text into statements, each of which knows where it came from."""

import re

from occlum_verify.toolchain._ir.insn import Unsupported

Origin = tuple[str, int]  # a file and a line, which is 0 if unknown

STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(rf"{STRING}|'\\?.'?|/\*|#.*|;|[^\"'/#;]+|.")
_SPECIAL = re.compile(r"[\"'/#;]")
_MARKER = re.compile(r'#\s*(\d+) "(.*)"[ \d]*')
_LABEL = re.compile(r"\s*([\w.$]+)\s*:")


class Line:
    """One statement. With no `origin` it is the compiler's, and may be many lines."""

    __slots__ = ("origin", "text")

    def __init__(self, text: str, origin: Origin | None) -> None:
        self.text = text
        self.origin = origin

    @property
    def word(self) -> str:
        return self.text.split(None, 1)[0].lower() if self.text.strip() else ""

    @property
    def rest(self) -> str:
        return "".join(self.text.split(None, 1)[1:])

    @property
    def label(self) -> str:
        return self.text[:-1] if self.text.endswith(":") and self.text[0] not in "\t#" else ""

    def saying(self, *texts: str) -> "list[Line]":
        return [Line(text, self.origin) for text in texts]

    def refusal(self, reason: str) -> Unsupported:
        error = Unsupported(reason)
        file, number = self.origin or ("", 0)
        error.where = f"{file}:{number}" if number else file
        return error


def of_compiled(text: str, name: str) -> list[Line]:
    """Takes a compiler's output, in which #APP and #NO_APP enclose inline assembly."""
    first, *rest = text.split("\n#APP\n")
    lines = [Line(first, None)]
    for part in rest:
        written, _, compiled = ("\n" + part).partition("\n#NO_APP\n")
        lines += [*of_written(written, name, counted=False), Line(compiled, None)]
    return lines


def of_written(text: str, name: str, *, counted: bool = True) -> list[Line]:
    """Without `counted`, lines keep the last marker's number, as those of an asm do."""
    lines: list[Line] = []
    file, number, in_comment = name, int(counted), False
    for line in text.removeprefix("\ufeff").split("\n"):
        if marker := None if in_comment else _MARKER.fullmatch(line):
            file, number = marker[2] or name, int(marker[1])
            continue
        statements = [line]
        if in_comment or _SPECIAL.search(line):
            statements, in_comment = _without_comments(line, in_comment)
        for statement in statements:
            lines += [Line(each, (file, number)) for each in apart(statement)]
        number += counted
    return lines


def apart(statement: str) -> list[str]:
    """Its labels, and then the rest."""
    parts = []
    while label := _LABEL.match(statement):
        parts.append(label[1] + ":")
        statement = statement[label.end() :]
    return [*parts, statement.strip()] if statement.strip() else parts


def _without_comments(line: str, in_comment: bool) -> tuple[list[str], bool]:
    statements, position = [""], 0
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
            statements.append("")
        elif token[0] == "#" or (token == "/" and not statements[-1].strip()):
            break
        elif token[0] == "'" and token[1:2] not in ("\\", ""):
            statements[-1] += str(ord(token[1]))
        else:
            statements[-1] += token
    return statements, in_comment
