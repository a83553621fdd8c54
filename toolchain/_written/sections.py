"""Finds the lines of each code section, and makes a constructor of what is put in `.init`."""

from collections.abc import Iterator

from occlum_verify.toolchain._written.lines import Line

_SWITCHES = (".text", ".data", ".bss", ".section", ".pushsection", ".popsection", ".previous")
_SWITCH_LINES = tuple("\t" + word for word in _SWITCHES)
_ARRAYS = {".init": ".init_array.00000", ".fini": ".fini_array.00000"}


def code_sections(lines: list[Line]) -> Iterator[tuple[str, bool, list[int]]]:
    """Each one's name, whether it is writable, and the indices of its statements."""
    writable = set()
    current = previous = (".text", "")  # a name, and a group
    stack: list[tuple[tuple[str, str], tuple[str, str]]] = []
    found: dict[tuple[str, str], list[int]] = {current: []}
    for index, line in enumerate(lines):
        word = line.word if line.text.startswith(_SWITCH_LINES) else ""
        if word not in _SWITCHES:
            if current in found:
                found[current].append(index)
        elif word == ".popsection":
            current, previous = stack.pop() if stack else (current, previous)
        elif word == ".previous":
            current, previous = previous, current
        else:
            stack += [(current, previous)] if word == ".pushsection" else []
            name, flags, *more = (part.strip().strip('"') for part in (line.rest + ",").split(","))
            name = name if word.endswith("section") else word
            current, previous = (name, ",".join(more[1:]) if "G" in flags else ""), current
            if "x" in flags or name in (".text", *_ARRAYS) or name.startswith(".text."):
                found.setdefault(current, [])
                writable |= {name} if "w" in flags else set()
    return ((name, name in writable, indices) for (name, _), indices in found.items())


def with_constructors(lines: list[Line]) -> list[Line]:
    """Natively such code is pasted into the middle of `_init` or `_fini`, which a program lacks."""
    added: dict[int, list[Line]] = {}
    for name, _, indices in code_sections(lines):
        if (
            name in _ARRAYS
            and indices
            and not any(lines[i].label == "_" + name[1:] for i in indices)
        ):
            first, last, label = lines[indices[0]], lines[indices[-1]], ".Locclum" + name
            array = (f'\t.pushsection\t{_ARRAYS[name]},"aw"', "\t.balign\t8", f"\t.quad\t{label}")
            added[indices[0]] = first.saying(*array, "\t.popsection", label + ":", "\tpush\t%rax")
            added[indices[-1] + 1] = last.saying("\tpop\t%rax", "\tret")
    result = [each for index, line in enumerate(lines) for each in (*added.get(index, ()), line)]
    return result + added.get(len(lines), [])
