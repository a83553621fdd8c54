"""Short seeded runs of what `python -m tests.assurance.core_fuzz` runs for long."""

import random

import pytest

from tests.assurance.core_fuzz import differential
from tests.assurance.core_fuzz.fuzzers import fuzz, seeds
from tests.core import binding
from tests.signing import support


@pytest.mark.parametrize("target", ["image", "trust"])
def test_the_parsers_survive_libfuzzer(target, tmp_path):
    done, runs, corpus = fuzz(target, tmp_path, "-seed=1", "-runs=30000")
    assert (done.returncode, runs) == (0, 30000), done.stderr[-4000:]
    assert len(corpus) > len(seeds(target))
    if target == "trust":
        for text in corpus:
            support.parsed(text)


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("layout.c", "if (!within(header->offset, header->filesz, size))"),
        pytest.param("pieces.c", "if (starts[i] >= starts[i + 1])", marks=pytest.mark.slow),
    ],
)
def test_libfuzzer_finds_a_planted_fault(tmp_path, name, check):
    layout, weakened = binding.LOADER / "core" / name, "if (0)"
    assert layout.read_text().count(check) == 1
    planted = tmp_path / name
    planted.write_text(layout.read_text().replace(check, weakened))
    (tmp_path / "internal.h").symlink_to(layout.with_name("internal.h"))
    sources = [planted if source == layout else source for source in binding.SOURCES]
    done, _, _ = fuzz("image", tmp_path, "-seed=1", "-runs=1000000", sources=sources)
    assert done.returncode != 0
    assert "Sanitizer" in done.stderr


def test_what_is_approved_is_mapped_as_verified():
    seen = differential.changed_before_signing(random.Random(1), 2000)
    assert min(seen["approved"], seen["rejected"]) > 300
    assert seen["data not compared"] < 30


def test_a_change_after_signing_is_refused_or_changes_nothing():
    seen = differential.changed_after_signing(random.Random(1), 2000)
    assert min(seen[answer] for answer in ("ok", "modified", "layout", "unsigned")) > 30


def test_python_and_c_read_every_store_alike():
    seen = differential.changed_stores(random.Random(1), 10000)
    faults = {name for name in binding.STATUSES.values() if name.startswith("trust-")}
    assert set(seen) == {"ok", *faults} - {"trust-too-large"}
    assert seen["ok"] > 500
