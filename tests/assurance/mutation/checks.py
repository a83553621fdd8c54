"""The tests that a mutant must get past, in a form cheap enough to run thousands of times."""

import functools
import inspect
import itertools
import random
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.corpus import cases
from tests.support import elf

# Of a family with more variants than this, an even spread is used.
_MOST_VARIANTS = 24
_UNIT_TESTS = ("findings", "lifter", "layout", "intervals", "analysis", "state", "policy", "quick")

Check = Callable[[], None]


def collect() -> dict[str, Check]:
    """The unit tests, then one variant of every family, then a second, and so on.

    This imports the verifier, so a process that will mutate it must forget it afterwards.
    """
    assemble = functools.cache(elf._assemble_batch)
    elf._assemble_batch = lambda snippets, *rest: assemble(tuple(snippets), *rest)
    families = [list(_programs(family)) for family in cases.families()]
    random.Random(0).shuffle(families)
    rounds = itertools.chain(*itertools.zip_longest(*families, fillvalue=[]))
    corpus = {p.name: functools.partial(_run_program, p) for p in itertools.chain(*rounds)}
    units = dict(_unit_tests())
    for check in units.values():
        check()  # so that no fork has to run the assembler
    return units | corpus


def _programs(family: cases.Family) -> Iterator[list[cases.Program]]:
    """Some variants, each with its twin. Policy 1 of gs starts at the other end."""
    programs = cases.programs(family)
    width = 2 if family.rule else 1
    variants = [programs[at : at + width] for at in range(0, len(programs), width)]
    stride = -(-len(variants) // _MOST_VARIANTS)
    yield from variants[:: stride if family.profile == "gs" else -stride]


def _run_program(program: cases.Program) -> None:
    from occlum_verify.verifier import verify

    assert cases.complaint(program, verify(program.file)) is None


@functools.cache
def _compiled(module: str):
    path = Path(__file__).parents[3] / f"{module.replace('.', '/')}.py"
    return compile(path.read_text(), path, "exec")


@functools.cache
def unit_tests_of(module: str) -> dict:
    """A test module as it was when first read, bound to the verifier that is now imported."""
    scope = {"__name__": module}
    exec(_compiled(module), scope)
    return scope


def _unit_tests() -> Iterator[tuple[str, Check]]:
    for module in (f"tests.verifier.test_{name}" for name in _UNIT_TESTS):
        for name, test in unit_tests_of(module).items():
            if name.startswith("test_"):
                for number in range(len(_arguments(test))):
                    check = functools.partial(_run_unit_test, module, name, number)
                    yield f"{module}.{name}.{number}", check


def _arguments(test) -> list[dict]:
    """What pytest would call it with, `monkeypatch` apart."""
    choices = []
    for mark in getattr(test, "pytestmark", []):
        names, rows = mark.args
        one = isinstance(names, str)
        rows = [r.values if hasattr(r, "marks") else [r] if one else r for r in rows]
        choices.append([list(zip([names] if one else names, row, strict=True)) for row in rows])
    return [dict(itertools.chain(*choice)) for choice in itertools.product(*choices)]


def _run_unit_test(module: str, name: str, number: int) -> None:
    test = unit_tests_of(module)[name]
    arguments = _arguments(test)[number]
    with pytest.MonkeyPatch.context() as monkeypatch:
        if "monkeypatch" in inspect.signature(test).parameters:
            arguments["monkeypatch"] = monkeypatch
        test(**arguments)
