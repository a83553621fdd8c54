"""`occlum_verify.verifier`, as one script sees it under each version's Python."""

import json

import pytest

from tests.release.compare import assert_kept


def both(old, new, stored, script):
    return [json.loads(version.run("python", script, cwd=stored).stdout) for version in (old, new)]


@pytest.fixture(scope="session")
def surfaces(old, new, stored):
    return both(old, new, stored, "api_surface.py")


def test_names_members_and_base_classes_stay(surfaces):
    before, after = (surface["names"] for surface in surfaces)
    assert "line" in before["Finding.source[]"]["members"]
    assert_kept(before, after, free=())


def test_every_call_that_was_valid_still_is(surfaces):
    def by_position(parameters):
        return [p for p in parameters if p[1].startswith("POSITIONAL")]

    before, after = (surface["signatures"] for surface in surfaces)
    assert "verify" in before
    for name, old in before.items():
        new = after[name]
        assert by_position(new)[: len(by_position(old))] == by_position(old), name
        assert [p for p in old if p not in new] == [], name
        added = [p for p in new if p not in old and not p[1].startswith("VAR_")]
        assert [parameter for parameter, _, default in added if default is None] == [], name


def test_it_behaves_the_same(old, new, stored):
    assert_kept(*both(old, new, stored, "api_use.py"))


def test_a_stored_report_reads_back_whole(old, new, stored):
    report = old.run("occlum-verify", "wipe.elf", "--format=json", status=1, cwd=stored).stdout
    [result] = json.loads(report)["results"]
    result.pop("problems", None)  # derived from the findings, and no part of a Report
    script = (
        "import json, sys; from occlum_verify.verifier import Report\n"
        "print(json.dumps(Report.from_dict(json.load(sys.stdin)).to_dict()))"
    )
    again = json.loads(new.run("python", "-c", script, input=json.dumps(result), cwd=stored).stdout)
    assert_kept(result, again | {"path": "wipe.elf"}, free=())
