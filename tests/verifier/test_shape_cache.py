"""A cached shape equals a fresh decode, and a stored form a fresh lift, whatever the operands."""

import random
from unittest import mock

from occlum_verify.disasm.table import ShapeTable
from occlum_verify.rangeanalysis import effects
from tests.assurance.decoders import caches
from tests.assurance.decoders.tally import Tally


def test_a_cached_shape_equals_a_fresh_decode():
    tally = caches.check_shapes(random.Random(1), 0.03, Tally())
    assert tally.found == {}
    assert tally.counts["lookups compared with a fresh decode"] > 5000


def test_a_table_that_ignores_a_byte_is_caught():
    class Careless:
        def __init__(self, policy):
            self.policy, self._table, self._seen = policy, ShapeTable(policy), {}

        def lookup(self, code, at):
            shape = self._table.lookup(code, at)
            return shape and self._seen.setdefault(shape.instruction.head[:-1], shape)

    with mock.patch.object(caches, "ShapeTable", Careless):
        assert caches.check_shapes(random.Random(1), 0.005, Tally()).topics() == {"cached shape"}


def test_every_form_is_stored_and_equals_a_fresh_lift():
    tally = caches.check_forms(random.Random(1), 0.03, 1000, Tally())
    assert tally.found == {}
    assert tally.counts["value-yielding forms"] > 400
    assert tally.counts["effects compared with a concrete run of VEX's lift"] > 800


def test_a_form_that_ignores_the_scale_is_caught():
    form_of = effects.form_of

    def careless(instruction):
        form, order = form_of(instruction)
        return form.replace(",8)", ",4)"), order

    with mock.patch.object(effects, "form_of", careless), mock.patch.dict(effects.FORMS):
        tally = caches.check_forms(random.Random(1), 0, 300, Tally())
    assert tally.topics() == {"stored form", "effect"}
