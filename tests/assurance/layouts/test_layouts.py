"""A seeded sample of the campaign, and proof that it would notice a false table."""

import pytest

from occlum_verify.verifier.stages import check
from tests.assurance.layouts import campaign
from tests.assurance.layouts.relaid import Original
from tests.support import elf
from tests.support.programs import program


@pytest.mark.parametrize("profile", ["gs2", "vault"])
def test_every_approved_table_gives_approved_layouts(profile):
    tally, faults = campaign.small(150, 1, profile)
    assert faults == []
    assert tally["approved, in several pieces"] > 30
    assert all(tally[rule] for rule in ("piece-table", "piece-boundary", "label-spacing"))


@pytest.mark.slow
@pytest.mark.parametrize("name", campaign.PROGRAMS)
def test_layouts_of_a_real_program_are_approved(name):
    original = Original(program(name, "gs2", "--shuffle").read_bytes())
    assert [original.fault(seed) for seed in range(2)] == ["", ""]


def _with_table(starts, fields):
    """A call at 8 of the piece at 15, which takes an address and then jumps to that at 24."""
    code = elf.LABEL + b"\xe8\2\0\0\0" + elf.UD2 + b"\x48\x8d\x05\0\x10\0\0\xeb\0" + b"\xc3"
    image = elf.Image.of(code, "gs2")
    image.add_pieces(elf.piece_table(starts, fields))
    return bytes(image)


CALL, LEA = 9 | elf.BRANCH, 18


@pytest.mark.parametrize(
    ("starts", "fields", "rule"),
    [
        ([0, 15], [LEA], "piece-table"),
        ([0, 15], [CALL], "piece-table"),
        ([0, 15], [9, LEA], "piece-table"),
        ([0, 15], [CALL, LEA - 1], "piece-table"),
        ([0, 13, 15], [CALL, LEA], "piece-boundary"),
        ([0, 15, 22], [CALL, LEA], "piece-boundary"),
        ([0, 15, 24], [CALL, LEA], "piece-boundary"),
    ],
)
def test_a_false_table_gives_a_faulty_layout(starts, fields, rule):
    true, false = Original(_with_table([0, 15], [CALL, LEA])), _with_table(starts, fields)
    assert true.fault(1) == ""
    assert check(false).faults[0].rule == rule
    assert Original(false, true.outcome).fault(1) != ""
