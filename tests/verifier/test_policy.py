"""The policy is one value, from the file's note to its report. A made-up second one shows it."""

import pytest

from occlum_verify.disasm import policy
from occlum_verify.verifier import Report, stages, verify
from tests.support import elf

R15 = 15
TRIAL = policy.Policy(7, "gs", R15)  # it has no guard sequence, and another stack pointer


def noted(snippet, version, profile="gs"):
    file = elf.wrap(elf.assemble(snippet, "gs"), profile)
    assert file.count(b"Occlum\0\0\1") == 1
    return file.replace(b"Occlum\0\0\1", b"Occlum\0\0" + bytes([version]))


def rules(file):
    return [finding.rule for finding in verify(file).findings]


def add_trial_policy(monkeypatch):
    monkeypatch.setitem(policy.POLICIES, TRIAL[:2], TRIAL)
    monkeypatch.setattr(stages, "_tables", {})


@pytest.mark.parametrize("versions", [(1, 7, 1), (7, 1, 7)])
def test_two_versions_of_one_profile_share_no_shape(monkeypatch, versions):
    add_trial_policy(monkeypatch)
    files = [noted("cfi_guard rax,eax; jmp *%rax", version) for version in versions]
    expected = {1: [], 7: ["unguarded-transfer"]}
    assert [rules(file) for file in files] == [expected[version] for version in versions]
    first, second, third = (stages.check(file).program.shape_at(0) for file in files)
    assert first is third
    assert first is not second


def test_two_profiles_share_no_shape():
    verdicts = [rules(noted("mov %gs:(%eax),%cl", 1, each)) for each in ("gs", "mpx", "gs")]
    assert verdicts == [[], ["segment-access"], []]


@pytest.mark.parametrize(("version", "near", "other"), [(1, "rsp", "r15"), (7, "r15", "rsp")])
def test_a_labels_state_is_the_policys(monkeypatch, version, near, other):
    add_trial_policy(monkeypatch)
    assert rules(noted(f"mov (%{near}),%cl; not %{other}; cfi_label", version)) == []
    assert rules(noted(f"mov (%{other}),%cl", version)) == ["unproven-access"]
    assert rules(noted(f"not %{near}; cfi_label", version)) == ["stack-pointer"]


def test_a_version_is_known_only_in_the_profiles_that_have_it(monkeypatch):
    assert rules(noted("", 7)) == ["policy-note"]
    add_trial_policy(monkeypatch)
    assert rules(noted("", 7)) == []
    assert rules(noted("", 7, "mpx")) == ["policy-note"]


def test_a_report_carries_the_files_own_policy(monkeypatch):
    add_trial_policy(monkeypatch)
    reports = [verify(file) for file in (noted("", 1, "mpx"), noted("", 7), b"")]
    entries = [report.to_dict() for report in reports]
    expected = [(1, "mpx"), (7, "gs"), (None, None)]
    assert [(entry["policy_version"], entry["profile"]) for entry in entries] == expected
    assert [Report.from_dict(entry) for entry in entries] == reports


def test_a_report_of_the_first_release_is_under_policy_1():
    entry = {"verdict": "approved", "profile": "gs", "findings": [], "omitted": 0}
    assert Report.from_dict(entry) == Report(profile="gs", findings=()) == verify(noted("", 1))


def test_an_unknown_version_is_named_and_is_the_only_finding():
    report = verify(noted("", 7))
    assert [finding.message for finding in report.findings] == ["unknown policy version 7"]
    assert stages.check(noted("", 7)).omitted == 0
