"""The statements that are not instructions."""


class Label:
    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


class Directive:
    """Such as `.cfi_offset 3, -16`. To change one, put a new one in its place.

    `source` is the line that it was read from, and `written` says that a person wrote that.
    """

    __slots__ = ("arguments", "name", "source", "written")

    def __init__(
        self, name: str, *arguments: str | int, source: str = "", written: bool = False
    ) -> None:
        self.name = name
        self.arguments = arguments
        self.source = source
        self.written = written


class Position:
    """Says which line of which file the next line of output comes from."""

    __slots__ = ("file", "line")

    def __init__(self, file: str, line: int) -> None:
        self.file = file
        self.line = line


class Case:
    """An entry of a jump table: the distance from `table` to `label`, which a pass may change."""

    __slots__ = ("directive", "label", "table")

    def __init__(self, directive: str, label: str, table: str) -> None:
        self.directive = directive
        self.label = label
        self.table = table


class Data:
    """Lines from a section that holds no code. No pass looks inside."""

    __slots__ = ("lines",)

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines


Note = Label | Directive | Position | Case | Data


def takes_no_room(note: Note) -> bool:
    """Whether it only describes the code that follows, as unwind and line information does."""
    if isinstance(note, Directive):
        return note.name.startswith((".cfi_", ".loc", ".file", "#"))
    return isinstance(note, Position) or (isinstance(note, Label) and note.name.startswith(".L"))
