"""Layouts: the core's bytes against what the policy says that they are."""

import collections
import re
import struct

import pytest

from tests.core import binding
from tests.signing import support
from tests.support import elf

BRANCH, INT3 = elf.BRANCH, b"\xcc"


def relative(opcode, at, target):
    return opcode + struct.pack("<i", target - at - len(opcode) - 4)


# A label and a call; a lea of data and a jump back; a label and a lea of the first.
CODE = (
    (elf.LABEL + relative(b"\xe8", 8, 21) + elf.UD2).ljust(21, b"\x90")
    + relative(b"\x48\x8d\x05", 21, elf.DATA - elf.CODE)
    + relative(b"\xe9", 28, 13)
    + (elf.MAGIC + b"\1\2\3\4" + relative(b"\x48\x8d\x05", 41, 0) + elf.UD2)
)
STARTS, FIELDS, LABELS = [0, 21, 33], [9 | BRANCH, 24, 29 | BRANCH, 44], [0, 33]
TABLE = elf.piece_table(STARTS, FIELDS)


def program(code=CODE, table=TABLE):
    image = elf.Image.of(code, "gs2")
    image.add_pieces(table)
    return image


def signed(code=CODE, table=TABLE, note=None):
    """Signed whether or not the verifier would approve it."""
    image = program(code, table)
    image.note.content = note or image.note.content
    return support.forge(bytes(image), policy=2)


def check(data, policies=binding.EVERYTHING):
    return binding.Trust(support.ALICE_PEM).check(data, policies=policies)


def read(code=CODE, table=TABLE):
    status, image = check(signed(code, table))
    assert status == "ok"
    return binding.Pieces(image)


@pytest.mark.parametrize(
    ("flags", "needs"),
    [(1, binding.VAULT), (2, binding.PIECES), (3, binding.VAULT | binding.PIECES)],
)
def test_a_host_gets_only_what_it_asks_for(flags, needs):
    data = signed(note=elf.note(struct.pack("<III", 2, 2, flags)))
    assert support.verdict(data) == "ok"
    for asked in (0, binding.VAULT, binding.PIECES, binding.VAULT | binding.PIECES):
        expected = "policy" if needs & ~asked else "ok"
        assert check(data, binding.BOTH | asked)[0] == expected
    image = check(data)[1]
    assert binding.Pieces(image).status == ("ok" if flags & 2 else "argument")
    assert binding.library().occlum_needs_vault(binding.c.byref(image)) == flags & 1


@pytest.mark.parametrize("words", [(2, 2, 0), (2, 2, 4), (2, 2, 6), (2, 1, 2), (2, 2, 2, 0)])
def test_a_note_with_other_words_is_no_note(words):
    data = signed(note=elf.note(struct.pack(f"<{len(words)}I", *words)))
    assert support.verdict(data) == "policy"


@pytest.mark.parametrize("distance", [-0x10000, 0x7000_0000, -0x7000_0000])
@pytest.mark.parametrize("seed", range(4))
def test_a_layout_is_as_the_policy_says(seed, distance):
    layout = read().layout(seed, distance)
    assert layout.status == "ok"
    copy, home = bytearray(INT3 * len(layout.copy)), bytearray(INT3 * elf.PAGE)
    for at, byte in enumerate(CODE):
        copy[layout.moved(at) - distance] = byte
        assert layout.at_home(layout.moved(at)) == at
        assert (layout.moved(at) - at) % 16 == 0
        assert (layout.moved(at) == layout.moved(at - 1) + 1) == (at not in STARTS)
    for field in FIELDS:
        at = field & ~BRANCH
        target = at + 4 + struct.unpack_from("<i", CODE, at)[0]
        target = layout.moved(target) if field & BRANCH else target
        struct.pack_into("<i", copy, layout.moved(at) - distance, target - layout.moved(at) - 4)
    for at in LABELS:
        copy[layout.moved(at) - distance + 3] = 0
        home[at : at + 13] = elf.LABEL + relative(b"\xe9", at + 8, layout.moved(at + 8))
    assert (layout.copy, layout.home) == (copy, home)
    assert layout.copy[:1] == layout.copy[-1:] == INT3


def test_what_is_in_no_piece_is_not_translated():
    layout = read().layout(1)
    inside = {layout.moved(at) for at in range(len(CODE))}
    for at in range(layout.distance - 2, 0x100):
        assert (layout.at_home(at) != at) == (at in inside)
        assert (layout.moved(at) != at) == (0 <= at < len(CODE))


def test_every_order_is_about_as_likely():
    pieces = read()
    layouts = [pieces.layout(seed) for seed in range(600)]
    orders = collections.Counter(tuple(sorted(STARTS, key=each.moved)) for each in layouts)
    assert len(orders) == 6
    assert min(orders.values()) > 70
    assert len({each.moved(0) for each in layouts}) > 200


def test_the_least_size_holds_every_layout():
    pieces = read(elf.LABEL + b"\x90" * 200, elf.piece_table([0, *range(15, 200, 17)]))
    for seed in range(300):
        layout = pieces.layout(seed, size=pieces.copy_size)
        assert (layout.status, layout.copy.count(b"\x90"), layout.copy[-1:]) == ("ok", 200, INT3)
    assert pieces.layout(0, size=pieces.copy_size - 1).status == "no-room"


@pytest.mark.parametrize("distance", [0, -1, len(CODE) - 1, 1 - elf.PAGE, 1 << 31, -(1 << 40)])
def test_the_copy_is_clear_of_the_home_and_near_it(distance):
    assert read().layout(0, distance).status == "argument"


def test_a_field_that_overflows_fails_the_layout():
    layout = read().layout(0, -(1 << 31) + 0x8000)
    assert (layout.status, set(layout.copy)) == ("draw-again", {0xCC})
    assert read().layout(0, -(1 << 31) + 0x28000).status == "ok"


@pytest.mark.parametrize("at", range(14, 50))
def test_a_field_that_becomes_the_magic_fails_the_layout(at):
    def layout(value):
        code = elf.LABEL.ljust(at, b"\x90") + struct.pack("<i", value)
        return read(code.ljust(50, b"\x90"), elf.piece_table([0], [at])).layout(5)

    unlucky = int.from_bytes(elf.MAGIC, "little") + layout(0).moved(0)
    assert (layout(unlucky).status, layout(unlucky + 1).status) == ("draw-again", "ok")


def test_a_jump_that_becomes_the_magic_fails_the_layout():
    pieces = read()
    unlucky = int.from_bytes(elf.MAGIC, "little") + 5 - pieces.layout(3, 0x1000).moved(0) + 0x1000
    assert pieces.layout(3, unlucky).status == "draw-again"
    home = pieces.layout(3, unlucky + 1).home
    assert [found.start() for found in re.finditer(elf.MAGIC, home)] == LABELS


MALFORMED = {
    "empty": (CODE, b""),
    "short": (CODE, TABLE[:-4]),
    "long": (CODE, TABLE + bytes(4)),
    "counts that wrap": (CODE, struct.pack("<4I", 1, 2, 0xFFFF_FFFF, 0)),
    "version": (CODE, elf.piece_table(STARTS, FIELDS, 2)),
    "no piece": (CODE, elf.piece_table([])),
    "first start": (CODE, elf.piece_table([1])),
    "equal starts": (CODE, elf.piece_table([0, 21, 21])),
    "start at the end": (CODE, elf.piece_table([0, len(CODE)])),
    "start in a label": (CODE, elf.piece_table([0, 8])),
    "fields overlap": (CODE, elf.piece_table(STARTS, [24, 27])),
    "fields descend": (CODE, elf.piece_table(STARTS, [24, 9])),
    "field across pieces": (CODE, elf.piece_table(STARTS, [18])),
    "field across the end": (CODE, elf.piece_table(STARTS, [len(CODE) - 3])),
    "field past the end": (CODE, elf.piece_table(STARTS, [len(CODE)])),
    "branch out of the code": (CODE, elf.piece_table(STARTS, [24 | BRANCH])),
    "close labels": (elf.LABEL + bytes(4) + elf.LABEL + bytes(5), elf.piece_table([0])),
    "label near the end": (elf.LABEL + bytes(4), elf.piece_table([0])),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_table_is_refused_whoever_signed_it(name):
    pieces = read(*MALFORMED[name])
    assert (pieces.status, pieces.layout(0, size=elf.PAGE).status) == ("layout", "argument")


def test_the_closest_labels_are_accepted():
    pieces = read((elf.LABEL + bytes(5)) * 2, elf.piece_table([0, 9], [22]))
    assert (pieces.status, pieces.layout(0).status) == ("ok", "ok")
