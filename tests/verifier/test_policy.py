"""The policy is one value, from the file's note to its report."""

import pytest

from occlum_verify.verifier import Report, stages, verify
from tests.support import elf


def noted(snippet, version, profile="gs"):
    file = elf.wrap(elf.assemble(snippet, "gs"), profile)
    assert file.count(b"Occlum\0\0\1") == 1
    return file.replace(b"Occlum\0\0\1", b"Occlum\0\0" + bytes([version]))


def rules(file):
    return [finding.rule for finding in verify(file).findings]


@pytest.mark.parametrize("versions", [(1, 2, 1), (2, 1, 2)])
def test_two_versions_of_one_profile_share_no_shape(versions):
    files = [noted("ret", version) for version in versions]
    expected = {1: ["return-instruction"], 2: []}
    assert [rules(file) for file in files] == [expected[version] for version in versions]
    first, second, third = (stages.check(file).program.shape_at(0) for file in files)
    assert first is third
    assert first is not second


def test_two_profiles_share_no_shape():
    verdicts = [rules(noted("mov %gs:(%eax),%cl", 1, each)) for each in ("gs", "mpx", "gs")]
    assert verdicts == [[], ["segment-access"], []]


@pytest.mark.parametrize(("version", "near", "other"), [(1, "rsp", "r15"), (2, "r15", "rsp")])
def test_a_labels_state_is_the_policys(version, near, other):
    assert rules(noted(f"mov (%{near}),%cl; cfi_label", version)) == []
    assert rules(noted(f"mov (%{other}),%cl", version)) == ["unproven-access"]
    assert rules(noted(f"not %{near}; cfi_label", version)) == ["stack-pointer"]


def test_a_version_is_known_only_in_the_profiles_that_have_it():
    assert rules(noted("", 2)) == []
    assert rules(noted("", 2, "mpx")) == ["policy-note"]


@pytest.mark.parametrize(
    ("version", "least", "expected"),
    [(1, 1, []), (2, 1, []), (2, 2, []), (1, 2, ["policy-mismatch"])],
)
def test_a_lowest_policy_can_be_demanded(version, least, expected):
    faults = stages.check(noted("", version), min_policy=least).faults
    assert [fault.rule for fault in faults] == expected


@pytest.mark.parametrize("least", [0, 3])
def test_only_a_known_policy_can_be_demanded(least):
    assert verify(noted("", 2), require_policy=2).approved
    with pytest.raises(ValueError, match="unknown policy"):
        verify(noted("", 2), require_policy=least)


@pytest.mark.parametrize(("version", "words"), [(1, "whatever address"), (2, "only the plain ret")])
def test_a_rejected_ret_is_told_what_its_policy_allows(version, words):
    [finding] = verify(noted("ret $8", version)).findings
    assert words in finding.message


@pytest.mark.parametrize("register", ["rsp", "r15"])
def test_a_forbidden_write_of_a_stack_pointer_is_reported_once(register):
    assert rules(noted(f"rdfsbase %{register}; cfi_label", 2)) == ["forbidden-instruction"]


@pytest.mark.parametrize(("version", "stack"), [(1, "rsp"), (2, "r15")])
def test_a_branch_target_that_is_no_root_assumes_no_stack(version, stack):
    snippet = f"not %{stack}; jz 1f; {{}}; 1: ud2"
    assert rules(noted(snippet.format("nop"), version)) == []
    assert rules(noted(snippet.format("lodsb"), version)) == ["unproven-access"]


def test_a_report_carries_the_files_own_policy():
    reports = [verify(file) for file in (noted("", 1, "mpx"), noted("", 2), b"")]
    entries = [report.to_dict() for report in reports]
    expected = [(1, "mpx"), (2, "gs"), (None, None)]
    assert [(entry["policy_version"], entry["profile"]) for entry in entries] == expected
    assert [Report.from_dict(entry) for entry in entries] == reports


def test_a_report_of_the_first_release_is_under_policy_1():
    entry = {"verdict": "approved", "profile": "gs", "findings": [], "omitted": 0}
    assert Report.from_dict(entry) == Report(profile="gs", findings=()) == verify(noted("", 1))


def test_an_unknown_version_is_named_and_is_the_only_finding():
    report = verify(noted("", 7))
    assert [finding.message for finding in report.findings] == ["unknown policy version 7"]
    assert stages.check(noted("", 7)).omitted == 0


def test_a_table_is_not_blamed_for_code_that_could_not_be_walked():
    code = "lea data(%rip),%rax; ud2; cfi_label; .nops 5"
    for more, rule in (("syscall", "forbidden-instruction"), ("nop", "piece-table")):
        report = verify(elf.build_in_pieces(f"{code}; {more}"))
        assert [finding.rule for finding in report.findings] == [rule]
