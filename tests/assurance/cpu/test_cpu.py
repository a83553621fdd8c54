"""A short run of the CPU oracle, and that it sees what it claims to see."""

import struct

import pytest

from tests.assurance.cpu import native, oracle
from tests.assurance.cpu.native import CODE, DATA, PAGE
from tests.assurance.decoders.encodings import forms
from tests.support import elf


@pytest.fixture(scope="module")
def cpu():
    with native.Cpu() as running:
        yield running


def test_every_form_does_what_the_verifier_says(cpu):
    run = oracle.Oracle(cpu, seed=1)
    tally = run.run(forms(), rounds=1)
    assert tally.found == {}
    assert len(run.known_to_cpu) > 0.9 * len(forms())
    assert len(run.completed) > 0.9 * len(run.known_to_cpu)
    assert tally.counts["facts checked after Machine.step"] > 50_000
    assert tally.counts["runs that had to fault for an access to prove anything"] > 3000


def test_addresses_are_formed_as_the_verifier_says(cpu):
    tally = oracle.Oracle(cpu, seed=1).run_addressing(share=0.1)
    assert tally.found == {}
    assert tally.counts["runs that completed"] > 2000


def test_calls_and_returns_keep_to_the_control_area(cpu):
    tally = oracle.Oracle(cpu, seed=1).run_control(rounds=200)
    assert tally.found == {}
    assert tally.counts["calls and returns on the control stack"] > 200
    assert tally.counts["control facts checked"] > 100


@pytest.mark.parametrize("name", oracle.PLANTED)
def test_planted_fault_is_caught(cpu, name):
    assert oracle.catches(cpu, name)
    assert oracle.topics_found(cpu, oracle.PLANTED[name][0]) == set()


def run_one(cpu, text, rax=0, control=0x37F, status=0, vectors=b"\0"):
    fpu = struct.pack("<HH20xI132x", control, status, 0x1F80) + vectors * 256
    code = elf.assemble(text, "gs", bare=True)
    return cpu.run([native.Input([rax] + [0] * 15, 0x202, CODE, code, b"\x55" * 64, fpu)])[0]


def test_the_runner_sets_the_x87_and_vector_state(cpu):
    assert run_one(cpu, "fnstsw %ax", status=0x2900).registers[0] == 0x2900
    assert run_one(cpu, "vmovmskps %ymm3,%eax", vectors=b"\x80").registers[0] == 0xFF
    # A store from an empty stack happens only if the exception is masked.
    assert run_one(cpu, "fstpl (%rax)", DATA).first_changed == DATA
    cancelled = run_one(cpu, "fstpl (%rax)", DATA, control=0x340)
    assert (cancelled.trap, cancelled.first_changed) == (native.BREAKPOINT, 0)


def test_the_runner_sees_each_byte_at_a_page_edge(cpu):
    flush = run_one(cpu, "mov %ecx,(%rax)", DATA + PAGE - 4)
    assert (flush.first_changed, flush.last_changed) == (DATA + PAGE - 4, DATA + PAGE - 1)
    over = run_one(cpu, "mov (%rax),%ecx", DATA + PAGE - 3)
    assert (over.trap, over.rip, over.fault_address) == (native.PAGE_FAULT, CODE, DATA + PAGE)
