"""Brings hand-written assembly into the form that gcc writes: one plain statement to a line.

Few files need most of the steps, so each of those is loaded when it is.
"""

import re

from occlum_verify.toolchain._source import Source
from occlum_verify.toolchain._written import lines, macros, names, sections, stand_ins
from occlum_verify.toolchain._written.plain import plain

_MAY_HOLD_DATA = re.compile(r"\t\.(?!cfi_|type|size|glob|hidden|weak|text|section|set|file|loc)")


class Statements:
    """`origins` maps the index of each hand-written line to (file, line).

    `before_bytes` holds the routines of which a call is followed by an instruction in bytes.
    """

    def __init__(self, source: Source) -> None:
        self.lines: list[str] = []
        self.origins: dict[int, tuple[str, int]] = {}
        self.before_bytes: set[str] = set()
        found = plain(_expanded(source))
        said = {line.text for line in found if line.origin}
        if any(text.startswith("\t.intel_syntax") for text in said):
            from occlum_verify.toolchain._written import intel

            found = intel.translated(found, source.assembler)
        found = names.resolved(found)
        if any(text.startswith("\t.") and (".init" in text or ".fini" in text) for text in said):
            found = sections.with_constructors(found)
        if any(map(_MAY_HOLD_DATA.match, said)):
            from occlum_verify.toolchain._written import spelled

            if spelled.is_needed(found):
                found, self.before_bytes = spelled.sorted_out(found, source.assembler)
        for line in stand_ins.replaced(found):
            if line.origin:
                self.origins[len(self.lines)] = line.origin
            self.lines += line.text.split("\n")


def _expanded(source: Source) -> list[lines.Line]:
    """A link may read the source again, from elsewhere, so it is made to need no other file."""
    text = source.text
    found = (lines.of_compiled if source.compiled else lines.of_written)(text, source.name)
    if not macros.is_needed(found):
        return found
    found = macros.expanded(found, source.assembler)
    if ".include" in text or source.assembler:
        marks = re.findall(r"# occlum-cc: .*", text)
        source.text = "\n".join([macros.as_text(found, compiled=source.compiled), *marks, ""])
    return found
