"""Has the assembler expand macros, repetitions and conditions, and takes in included files.

gas lists each statement of an expansion as it runs it. So the file is run as one repetition, with
a mark before each statement to say where that came from.
"""

import os
import re

from occlum_verify.toolchain import _tools as tools
from occlum_verify.toolchain._parse.instruction import number
from occlum_verify.toolchain._written import gas
from occlum_verify.toolchain._written.lines import Line, apart, of_written

_OPENS = {".macro": ".endm", ".rept": ".endr", ".rep": ".endr", ".irp": ".endr", ".irpc": ".endr"}
_CONTROL = (
    *_OPENS,
    *(".endm", ".endr", ".exitm", ".purgem", ".altmacro", ".noaltmacro", ".include"),
    *(".if", ".else", ".endif", ".err", ".warning", ".print", ".list", ".nolist"),
)
_MARK = ".set .Locclum.at,"
_LISTED = re.compile(r"(?m)^[^\t\n]*\t(>+) (.*)$")
_MAX_STATEMENTS = 1 << 22


def is_needed(lines: list[Line]) -> bool:
    return any(line.origin and _is_control(line) for line in lines)


def _is_control(line: Line) -> bool:
    return line.text[0] == "." and not line.label and line.word.startswith(_CONTROL)


def expanded(lines: list[Line], flags: list[str]) -> list[Line]:
    folders = gas.values(flags, "-I")
    lines = _with_includes(lines, ["", *folders], ())
    _check_nesting(lines)
    marked = [Line(".rept 1", None)]
    for index, line in enumerate(lines):
        hides = line.origin and line.word in (".list", ".nolist")
        marked += [] if hides else line.saying(f"{_MARK}{index}", line.text)
    marked.append(Line(".endr", None))
    with tools.Scratch() as scratch:
        listing = scratch.path(".txt")
        options = [f"-alcmn={listing}", f"--listing-rhs-width={1 << 20}", "--listing-cont-lines=0"]
        options += [*gas.definitions(flags), *("-I" + each for each in folders)]
        gas.assemble(marked, options, scratch)
        return _read(_LISTED.findall(tools.read_text(listing)), lines)


def _read(listed: list[tuple[str, str]], lines: list[Line]) -> list[Line]:
    result: list[Line] = []
    origin = None
    for (depth, text), (following, _) in zip(listed, [*listed[1:], ("", "")], strict=True):
        if mark := re.fullmatch(r"\s*\.set \.Locclum\.at, ?(\d+)", text):
            line = lines[int(mark[1])]
            origin = line.origin
            result += [] if origin else [line]
        elif origin:
            for part in apart(text):
                line = Line(part, origin)
                is_call = len(following) > len(depth)
                if line.label or not (is_call or _is_control(line)):
                    result.append(line)
    return result


def _with_includes(lines: list[Line], folders: list[str], open_: tuple[str, ...]) -> list[Line]:
    """A condition may yet skip an .include, so one that fails is an error only if it is run."""
    result: list[Line] = []
    for line in lines:
        if not line.origin or line.word != ".include":
            result.append(line)
            continue
        paths = (os.path.join(folder, line.rest.strip('"')) for folder in folders)
        path = next(filter(os.path.isfile, paths), "")
        if not path:
            name = line.rest.replace('"', "")
            result += line.saying(f'.error "cannot find {name} to include"')
        elif open_.count(path) == 2:
            result += line.saying('.error "this includes itself without end"')
        else:
            try:
                inner = of_written(tools.read_text(path), path)
            except OSError as error:
                raise line.refusal(f"cannot read {path}: {error.strerror}") from None
            result += _with_includes(inner, folders, (*open_, path))
    return result


def _check_nesting(lines: list[Line]) -> None:
    """The assembler would pair a stray end with the repetition around the whole file."""
    open_: list[tuple[Line, int]] = []  # each with how often its body runs, at least
    total = 0
    for line in lines:
        word, times = line.word if line.origin else "", open_[-1][1] if open_ else 1
        total += times
        if total > _MAX_STATEMENTS:
            raise line.refusal(f"this makes more than {_MAX_STATEMENTS} statements")
        if word in _OPENS:
            open_.append((line, times * (number(line.rest) or 1)))
        elif word in _OPENS.values() and (not open_ or _OPENS[open_.pop()[0].word] != word):
            raise line.refusal(f"{word} ends nothing that is open")
    if open_:
        raise open_[-1][0].refusal(f"{open_[-1][0].word} is left open")


def as_text(lines: list[Line], *, compiled: bool) -> str:
    """A text that gives these lines again, with no need of other files."""
    parts = []
    for line in lines:
        if line.origin:
            parts.append(f'# {line.origin[1]} "{line.origin[0]}"\n{line.text}')
        else:
            parts.append(f"#NO_APP\n{line.text}\n#APP")
    text = "\n".join(parts)
    return text.removeprefix("#NO_APP\n").removesuffix("\n#APP") if compiled else text + "\n"
