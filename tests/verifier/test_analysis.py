"""The fixed point: the order of work, replaying a block, and the budgets."""

from itertools import permutations

import pytest

from occlum_verify.disasm import table
from occlum_verify.disasm.registers import NONE
from occlum_verify.rangeanalysis import fixpoint, intervals
from occlum_verify.verifier import _stages, verify
from tests.support import elf

RAX = 0


def rules(file):
    return [finding.rule for finding in verify(file).findings]


@pytest.mark.parametrize(("reach", "expected"), [(2047, []), (2048, ["unproven-access"])])
def test_the_verdict_does_not_depend_on_the_order_of_the_blocks(reach, expected):
    blocks = [
        "a: mov (%rax),%cl; add $2048,%rax; jz b; jmp d",
        "b: mov (%rax),%cl; sub $100,%rax; jz c; jmp a",
        "c: mov (%rax),%cl; add $3,%rax; jz b; jmp d",
        f"d: mov {reach}(%rax),%cl; ud2",
    ]
    snippets = ["confine rax,eax; jz a; jmp c\n" + "\n".join(each) for each in permutations(blocks)]
    assert [rules(file) for file in elf.build_many(snippets, "gs")] == [expected] * 24


def test_a_replay_shows_the_settled_state_and_changes_nothing():
    snippet = "lea data(%rip),%rax; a: mov (%rax),%cl; b: add $3,%rax; c: jnz a; d: cfi_label"
    (built,) = elf.assemble_with_symbols(
        [snippet + "; e: mov (%rbx),%cl; f: inc %rsp; cfi_label"], "gs"
    )
    at = {name: address - elf.CODE for name, address in built.symbols.items()}
    outcome = _stages.check(elf.wrap(built.code))
    analysis, faults = outcome.analysis, list(outcome.program.faults.kept)

    def replayed(name):
        seen = []
        state = analysis.machine.state
        analysis.replay(at[name], lambda place: seen.append((place, state.near(RAX, NONE, 1))))
        return seen

    expected = [(at["a"], (0, 4)), (at["b"], (0, 0)), (at["c"], (3, 3)), (at["d"], (3, 3))]
    assert replayed("a") == replayed("a") == expected
    assert replayed("d")[:2] == [(at["d"], intervals.top()), (at["e"], intervals.top())]
    assert replayed("b") == []
    assert outcome.program.faults.kept == faults


def with_budget(monkeypatch, **budget):
    for name, value in budget.items():
        monkeypatch.setattr(fixpoint, name, value)


def test_running_out_of_steps_rejects_and_keeps_what_was_found(monkeypatch):
    file = elf.build("mov (%rbx),%cl; cfi_label; mov $0,%eax; 1: inc %rax; jnz 1b")
    needed = _stages.check(file).analysis.steps
    with_budget(monkeypatch, FREE_STEPS=needed, STEPS_PER_BYTE=0)
    assert rules(file) == ["unproven-access"]
    with_budget(monkeypatch, FREE_STEPS=needed // 2)
    assert rules(file) == ["unproven-access", "analysis-budget"]
    assert elf.CODE + 18 < verify(file).findings[1].address < elf.CODE + 30


def test_running_out_of_memory_rejects(monkeypatch):
    file = elf.wrap(elf.LABEL + b"\x75\x00" * 100 + elf.UD2)
    for free in range(40, 50):  # wherever the last entry that fits may end
        with_budget(monkeypatch, FREE_WORDS=free, WORDS_PER_BYTE=0)
        assert rules(file) == ["analysis-budget"]


@pytest.mark.parametrize("resource", ["STEPS", "WORDS"])
def test_the_budget_grows_with_the_code(monkeypatch, resource):
    loop = elf.assemble("mov $0,%eax; 1: inc %rax; jnz 1b; .rept 20; jz .+2; .endr", "gs")
    monkeypatch.setattr(fixpoint, f"FREE_{resource}", 0)
    monkeypatch.setattr(fixpoint, f"{resource}_PER_BYTE", 1)
    assert rules(elf.wrap(loop)) == ["analysis-budget"]
    assert rules(elf.wrap(loop + bytes(5000))) == []


def moves(first, count):
    """So many encodings of `mov r,r`, which differ before their last byte too."""
    pairs = [bytes([0x40 + n % 16, 0x88, 0xC0 + n // 16]) for n in range(first, first + count)]
    return elf.wrap(elf.LABEL + b"".join(pairs) + elf.UD2)


@pytest.mark.parametrize("limit", ["MAX_SHAPES", "MAX_NODES"])
def test_only_a_file_that_fills_the_table_of_shapes_alone_is_refused(monkeypatch, limit):
    monkeypatch.setattr(_stages, "_tables", {})
    monkeypatch.setattr(table, limit, {"MAX_SHAPES": 10, "MAX_NODES": 20}[limit])
    assert rules(moves(0, 9)) == ["too-many-encodings"]
    assert verify(moves(0, 9)).profile == "gs"
    assert [rules(moves(first, 8)) for first in (0, 8, 16, 0)] == [[]] * 4
    assert rules(moves(0, 9)) == ["too-many-encodings"]


def test_one_profiles_shapes_are_not_used_for_the_other():
    code = elf.assemble("mov %gs:(%eax),%cl", "gs")
    verdicts = [rules(elf.wrap(code, profile)) for profile in ("gs", "mpx", "gs")]
    assert verdicts == [[], ["segment-access"], []]
