"""A short sweep against iced-x86, and that it sees what it claims to see."""

import random
from unittest import mock

import pytest

from occlum_verify.disasm import accesses, screen
from occlum_verify.verifier.stages import check
from tests.assurance.decoders import sweep
from tests.assurance.decoders.encodings import forms
from tests.assurance.decoders.tally import Tally
from tests.support import elf


def swept(starts):
    return sweep.sweep(starts, random.Random(1), Tally())


def test_the_forms_are_exactly_the_allow_list():
    assert {(form.isa_set, form.mnemonic) for form in forms()} == screen.ALLOWED


@pytest.mark.parametrize("layer", sweep.LAYERS)
def test_iced_agrees_on_all_that_is_allowed(layer):
    tally = swept(sweep.LAYERS[layer](random.Random(1), 0.02))
    assert tally.found == {}
    compared = tally.counts["allowed encodings compared"]
    assert compared == 0 if layer == "other_spaces" else compared > 500
    assert tally.counts["byte strings tried"] > 1000


def allow_everything():
    return mock.patch.object(screen, "screen", lambda *_: None)


@pytest.mark.parametrize(
    ("plant", "code", "topic"),
    [
        (allow_everything, "66e9", "length"),
        (allow_everything, "f4", "privileged"),
        (allow_everything, "cd", "flow"),
        (allow_everything, "8ee8", "special register written"),
        (allow_everything, "d7", "memory"),  # xlat's index
        (allow_everything, "67418d0425", "address"),  # see PHANTOM_BASE
        (lambda: mock.patch.object(accesses, "_PUSHES", frozenset()), "50", "memory"),
        (
            lambda: mock.patch.object(accesses, "string_pointers", lambda _: 0),
            "ae",
            "registers written",
        ),
    ],
)
def test_planted_fault_is_caught(plant, code, topic):
    assert swept([bytes.fromhex(code)]).topics() == set()
    with plant():
        assert topic in swept([bytes.fromhex(code)]).topics()


# With 32-bit addressing, a SIB byte that names no base does so whatever REX.B says. Zydis 4.1 then
# reports %r13d. Each template is safe with a real %r13d in that place, and escapes with none.
PHANTOM_BASE = {
    "value": "mov $-0x40000000,%r13; .byte 0x67,0x41,0x8d,{},0x25,0,0,0,0x40;movb $1,(%rsp,%rax,8)",
    "guard": "mov $0xe47be0f1,%eax; .byte 0x65,0x67,0x41,0x03,{},0x25,0,0,0,0; jne trap;"
    "mov %r13d,%r13d; add %gs:0x10000,%r13; jmp *%r13",
}


@pytest.mark.parametrize("use", PHANTOM_BASE)
def test_a_base_that_only_zydis_sees_is_rejected(use):
    real, phantom = elf.build_many([PHANTOM_BASE[use].format(m) for m in (0x84, 0x04)], "gs")
    assert check(real).faults == ()
    assert "ambiguous-encoding" in {fault.rule for fault in check(phantom).faults}
