"""A file as plain lines, one statement to each, and where in the user's source each came from."""

import re

from occlum_verify.toolchain._source import Source


class Listing:
    """`origins` maps the index of each hand-written line to (file, line), with 0 if unknown."""

    def __init__(self, source: Source) -> None:
        self._name = source.name
        self.origins: dict[int, tuple[str, int]] = {}
        self.before_bytes: set[str] = set()
        if source.compiled and "\n#APP\n" not in source.text:
            self.lines = source.text.split("\n")
            return
        # Most files have no hand-written part, and are spared this import.
        from occlum_verify.toolchain._parse.written import Statements

        statements = Statements(source)
        self.before_bytes = statements.before_bytes
        self.lines, self.origins = statements.lines, statements.origins

    def locate(self, index: int, source: str = "") -> str:
        """`file:line` of the first line from `index` on that is `source`, or else of `index`."""
        if words := source.split():
            later = range(index, len(self.lines))
            index = next((each for each in later if self.lines[each].split() == words), index)
        if index in self.origins:
            file, number = self.origins[index]
            return f"{file}:{number}" if number else file
        for text in reversed(self.lines[:index]):
            if text.startswith("\t.loc "):
                file, line = text.split()[1:3]
                files = (re.match(rf'\t\.file {file} .*?"([^"]*)"$', each) for each in self.lines)
                return f"{next((each[1] for each in files if each), self._name)}:{line}"
        return self._name
