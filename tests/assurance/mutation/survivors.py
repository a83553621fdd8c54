"""Which mutant each entry of survivors.txt stands for, after the source has been edited.

An entry stands for one mutant, with the same kind of edit. That is the one with the entry's text,
or else the most alike in its function, or else one in a like line that has moved elsewhere.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from difflib import SequenceMatcher
from pathlib import Path

FILE = Path(__file__).with_name("survivors.txt")
_KEY = re.compile(r"\S+ (?P<function>\S+): (?P<line>.*«(?P<old>.*) → (?P<new>.*)».*)")
_ALIKE_IN_PLACE, _ALIKE_ELSEWHERE = 0.7, 0.95


def entries(text: str) -> dict[str, str]:
    """The file has a reason, and then the mutants that it explains, indented."""
    explained, reason = {}, ""
    for line in text.splitlines():
        if line.startswith("  "):
            explained[line.strip()] = reason
        elif line and not line.startswith("#"):
            reason = line
    return explained


def match(written: Collection[str], keys: Collection[str]) -> dict[str, str]:
    """For each written entry that still has a mutant, the key of that mutant."""
    found = {key: key for key in keys if key in written}
    free = defaultdict(list)
    for key in keys:
        if key not in found:
            free[_kind(key)].append(key)
    lost = [entry for entry in written if entry not in found]
    pairs = [(_likeness(entry, key), entry, key) for entry in lost for key in free[_kind(entry)]]
    for likeness, entry, key in sorted(pairs, reverse=True):
        if likeness and entry not in found and key not in found.values():
            found[entry] = key
    return found


def rewritten(text: str, kept: dict[str, str]) -> str:
    """The file with each entry spelled as `kept` has it, less the others and any idle reason."""
    head, *groups = text.strip().split("\n\n")
    paragraphs = [head]
    for group in groups:
        reason, *lines = group.split("\n")
        if keys := [kept[line.strip()] for line in lines if line.strip() in kept]:
            paragraphs.append("\n  ".join([reason, *keys]))
    return "\n\n".join(paragraphs) + "\n"


def _kind(key: str) -> str:
    """The edit with no name or number in it: "pass", "one more", "< to <=" and so on."""
    old, new = _KEY.fullmatch(key).group("old", "new")
    if new in ("True", "False", "pass"):
        return new
    if old[0].isdigit() and re.fullmatch(r"-?\d+", new) and re.fullmatch(r"\w+", old):
        return "one more" if int(new) > int(old, 0) else "one less"
    before, after = (re.findall(r"\w+|[<>=!]=|\S", text) for text in (old, new))
    changes = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return str([(before[a:b], after[c:d]) for how, a, b, c, d in changes if how != "equal"])


def _likeness(entry: str, key: str) -> float:
    """0 if they are too unlike. Any match within the function beats any elsewhere."""
    one, other = _KEY.fullmatch(entry), _KEY.fullmatch(key)
    in_place = one["function"] == other["function"]
    matcher = SequenceMatcher(None, one["line"], other["line"], autojunk=False)
    least = _ALIKE_IN_PLACE if in_place else _ALIKE_ELSEWHERE
    if matcher.quick_ratio() < least or matcher.ratio() < least:
        return 0
    return in_place + matcher.ratio()
