"""Counts the forms that succeed, in Markdown."""

from tests.ripe.forms import POSSIBLE
from tests.ripe.trials import COLUMNS

PAYLOADS = {
    "injected": "Injected code",
    "middle": "The middle of a function",
    "return-site": "A return site",
    "untaken": "A function whose address is never taken",
    "function": "A function whose address is taken",
}
TARGETS = {
    "return": "Return address",
    "frame-return": "Frame pointer, then a return",
    "frame-call": "Frame pointer, then a call",
    "pointer": "Function pointer",
    "struct": "Function pointer in a struct",
    "longjmp": "`longjmp` buffer",
}


def both(succeeds):
    """`succeeds` takes a column and a form."""

    def table(heading, field, titles):
        groups = {titles[x]: [f for f in POSSIBLE if getattr(f, field) == x] for x in titles}
        rows = [[heading, "Forms", *COLUMNS], ["---"] + ["---:"] * (len(COLUMNS) + 1)]
        for title, group in (groups | {"All": POSSIBLE}).items():
            counts = [sum(succeeds(column, form) for form in group) for column in COLUMNS]
            rows.append([title, *(f"{number:,}" for number in [len(group), *counts])])
        return "".join(f"| {' | '.join(row)} |\n" for row in rows)

    return table("Payload", "payload", PAYLOADS), table("Code pointer", "target", TARGETS)
