"""The rule reference in rules.toml, the one source of hints, `--explain` and docs/rules.md."""

import os
import tomllib
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True, kw_only=True)
class Rule:
    """`kind` says what the examples are written in: "assembly", "headers" or "shell"."""

    name: str
    stage: int
    title: str
    rule: str
    why: str
    hint: str
    good: str
    bad: str | None = None
    kind: str = "assembly"
    policy: int = 1  # that of the examples in assembly
    mpx_hint: str | None = None  # where the fix differs in that profile


@cache
def rules() -> dict[str, Rule]:
    with open(os.path.join(os.path.dirname(__file__), "rules.toml"), "rb") as stream:
        tables = tomllib.load(stream)
    for table in tables.values():
        for prose in table.keys() & {"rule", "why", "hint", "mpx_hint"}:
            table[prose] = " ".join(table[prose].split())
    return {name: Rule(name=name, **table) for name, table in tables.items()}
