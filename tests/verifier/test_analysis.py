"""The fixed point: the order of work, replaying a block, and the budgets."""

from itertools import permutations

import pytest

from occlum_verify.disasm import table
from occlum_verify.disasm.policy import GS_1
from occlum_verify.disasm.registers import NONE, canonical
from occlum_verify.rangeanalysis import fixpoint, intervals
from occlum_verify.verifier import stages, verify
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
    outcome = stages.check(elf.wrap(built.code))
    analysis, faults = outcome.analysis, list(outcome.program.faults.kept)

    def replayed(name):
        seen = []
        facts = analysis.machine.state
        analysis.replay(at[name], lambda place: seen.append((place, facts.near(RAX, NONE, 1))))
        return seen

    expected = [(at["a"], (0, 4)), (at["b"], (0, 0)), (at["c"], (3, 3)), (at["d"], (3, 3))]
    assert replayed("a") == replayed("a") == expected
    assert replayed("d")[:2] == [(at["d"], intervals.top()), (at["e"], intervals.top())]
    assert replayed("b") == []
    assert outcome.program.faults.kept == faults


def with_budget(monkeypatch, **budget):
    for name, value in budget.items():
        monkeypatch.setattr(fixpoint, name, value)


def test_running_out_of_steps_rejects_and_says_where(monkeypatch):
    file = elf.build("mov $0,%eax; 1: inc %rax; jnz 1b")
    needed = stages.check(file).analysis.steps
    with_budget(monkeypatch, FREE_STEPS=needed, STEPS_PER_BYTE=0)
    assert rules(file) == []
    with_budget(monkeypatch, FREE_STEPS=needed // 2)
    assert rules(file) == ["analysis-budget"]
    assert verify(file).findings[0].address - elf.CODE in (13, 16, 18)


def test_no_block_runs_again_once_the_budget_is_spent(monkeypatch):
    with_budget(monkeypatch, FREE_STEPS=100, STEPS_PER_BYTE=0)
    outcome = stages.check(elf.build("mov (%rbx),%cl; .fill 1000,1,0x90"))
    assert [fault.rule for fault in outcome.faults] == ["analysis-budget"]
    assert outcome.analysis.steps < 110


def test_steps_count_instructions_and_the_facts_that_they_carry():
    def steps(snippet):
        return stages.check(elf.build(snippet)).analysis.steps

    assert steps("") == 2 * 2  # a label and ud2, each with the fact about %rsp
    assert steps("jz 1f; 1:") == 3 * 2 + 1  # and that fact again where two edges join


def test_a_block_that_changes_twice_before_its_turn_runs_once():
    def steps(branches):
        snippet = f"mov $0,%eax; mov $0,%ebx; 1: .fill 500,1,0x90; {branches}"
        return stages.check(elf.build(snippet)).analysis.steps

    once = steps("not %rax; not %rbx; jz 1b")
    assert steps("not %rax; jz 1b; not %rbx; jz 1b") < once + 100
    assert stages.check(elf.build("jz 1f; 1: .fill 500,1,0x90")).analysis.steps < 1100


def test_a_small_file_may_take_many_steps_for_its_size():
    setup = "mov $0,%eax; mov $0,%ebx; mov $0,%ecx"
    assert rules(elf.build(f"{setup}; 1: inc %rax; dec %rbx; inc %rcx; .nops 8; jnz 1b")) == []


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
    monkeypatch.setattr(fixpoint, f"FREE_{resource}", 8)
    monkeypatch.setattr(fixpoint, f"{resource}_PER_BYTE", 0)
    assert rules(elf.wrap(loop + bytes(5000))) == ["analysis-budget"]


def moves(first, count):
    """So many encodings of `mov r,r`, which differ before their last byte too."""
    pairs = [bytes([0x40 + n % 16, 0x88, 0xFF - n // 16]) for n in range(first, first + count)]
    return elf.wrap(elf.LABEL + b"".join(pairs) + elf.UD2)


@pytest.mark.parametrize("limit", ["MAX_SHAPES", "MAX_NODES"])
def test_only_a_file_that_fills_the_table_of_shapes_alone_is_refused(monkeypatch, limit):
    monkeypatch.setattr(stages, "_tables", {})
    monkeypatch.setattr(table, limit, {"MAX_SHAPES": 10, "MAX_NODES": 20}[limit])
    assert rules(moves(0, 9)) == ["too-many-encodings"]
    assert verify(moves(0, 9)).profile == "gs"
    assert [rules(moves(first, 8)) for first in (0, 8, 16, 0)] == [[]] * 4
    assert rules(moves(0, 9)) == ["too-many-encodings"]


def test_the_table_gives_each_head_one_shape_and_the_same_one_again():
    codes = [bytes([a, b]) + bytes(8) for a in (0x0F, 0x88, 0x89, 0x8A, 0x1F) for b in range(256)]
    shapes = table.ShapeTable(GS_1)
    first = [shapes.lookup(code, 0) for code in [elf.LABEL, *codes]]
    assert [shapes.lookup(code, 0) for code in [elf.LABEL, *codes]] == first
    for code, shape in zip(codes, first[1:], strict=True):
        assert shape is None or code.startswith(shape.instruction.head)
    assert shapes.lookup(elf.LABEL[1:] + bytes(8), 0) is None


def test_an_instruction_that_is_cut_off_has_no_summary_known_or_not():
    shapes, load = table.ShapeTable(GS_1), bytes.fromhex("488b4008")
    assert shapes.summary(load[:3], 0) == 0
    assert shapes.shape(shapes.summary(load, 0)).length == 4
    assert shapes.summary(load[:3], 0) == 0


def test_the_queries_that_explanations_use():
    program = stages.check(elf.wrap(elf.LABEL + b"\x90" + elf.LABEL + elf.UD2)).program
    assert [program.next_block(at) for at in (1, 10)] == [9, 19]
    assert [at for at in range(-25, 25) if program.shape_at(at)] == [0, 8, 9, 17]


@pytest.mark.parametrize(("write", "expected"), [("stc", []), ("not %rax", ["unproven-access"])])
def test_a_sum_with_no_base_lasts_until_its_index_is_written(write, expected):
    check = "bndcl (,%rax,8),%bnd0; bndcu (,%rax,8),%bnd0"
    assert rules(elf.build(f"{check}; {write}; mov (,%rax,8),%cl", "mpx")) == expected


@pytest.mark.parametrize(("between", "expected"), [("", []), ("cfi_label", ["unproven-access"])])
def test_a_label_forgets_what_the_block_before_it_knew_of_each_register(between, expected):
    names = ["rax", "rcx", "rdx", "rbx", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16))]
    near = "lea data(%rip),%{0}; {1}; mov (%{0}),%cl"
    number = "mov $0,%{0}; {1}; mov (%rsp,%{0}),%cl"
    snippets = [each.format(name, between) for each in (near, number) for name in names]
    assert [rules(file) for file in elf.build_many(snippets, "gs")] == [expected] * 30


def test_each_sum_has_one_spelling():
    assert canonical(3, 3, 4) == (NONE, 3, 5)
    assert canonical(3, 1, 1) == canonical(1, 3, 1) == (1, 3, 1)
    assert canonical(NONE, 3, 1) == canonical(3, NONE, 0) == (3, NONE, 1)
    assert canonical(3, 1, 2) == (3, 1, 2)


def test_a_block_can_be_replayed_after_the_budget_is_spent(monkeypatch):
    with_budget(monkeypatch, FREE_STEPS=3, STEPS_PER_BYTE=0)
    seen = []
    stages.check(elf.wrap(elf.LABEL + b"\x90" + elf.UD2)).analysis.replay(0, seen.append)
    assert seen == [0, 8, 9]


@pytest.mark.parametrize("way_in", ["{0}; cfi_label", "jz 1f; {0}; 1:"])
def test_a_block_knows_nothing_of_the_one_that_was_analysed_before_it(way_in):
    registers = [(f"r{name}", f"e{name}") for name in ("ax", "cx", "dx", "bx", "bp", "si", "di")]
    registers += [(f"r{number}", f"r{number}d") for number in range(8, 16)]
    for whole, half in registers:
        confine, access = f"confine {whole},{half}", f"cmpb $0,(%{whole})"
        snippets = [
            f"{way_in.format(confine)}; {access}",
            f"{way_in.format('nop')}; {confine}; {access}",
        ]
        assert list(map(rules, elf.build_many(snippets, "gs"))) == [["unproven-access"], []]
    guard, access = "mem_guard (%rax,%rax)", "cmpb $0,(%rax,%rax)"
    snippets = [f"{way_in.format(guard)}; {access}", f"{way_in.format('nop')}; {guard}; {access}"]
    assert list(map(rules, elf.build_many(snippets, "mpx"))) == [["unproven-access"], []]
