"""Every program of the corpus gets the verdict that the policy gives it."""

import pytest

from occlum_verify.disasm.faults import Faults
from occlum_verify.rangeanalysis.fixpoint import Analysis
from occlum_verify.verifier import stages, verify
from tests.corpus import cases

# No small file breaks these on its own: tests/verifier and tests/assurance/limits have them.
TESTED_ELSEWHERE = {"too-many-encodings", "lifter-disagrees", "analysis-budget"}
TESTED_ELSEWHERE |= {"profile-mismatch", "policy-mismatch"}


@pytest.mark.parametrize("family", cases.families(), ids=lambda family: family.name)
def test_verdicts(family):
    wrong = []
    for program in cases.programs(family):
        report = verify(program.file)
        complaint = cases.complaint(program, report)
        if any(finding.stage >= 2 and not finding.instruction for finding in report.findings):
            complaint = "a finding does not show its instruction"
        if complaint:
            wrong.append(f"{program.name}: {complaint}\n{program.source}\n{report.findings}")
    assert not wrong, "\n\n".join(wrong)


def test_the_full_analysis_approves_what_the_quick_one_does():
    families = [each for each in cases.families() if each.name.startswith("policy2/")]
    outcomes = [stages.check(each.file) for family in families for each in cases.programs(family)]
    quick = [each for each in outcomes if each.analysis and each.analysis.quick]
    assert len(quick) > 300
    for outcome in quick:
        faults = Faults()
        Analysis(outcome.program, outcome.layout, faults, False)
        assert faults.kept == []


def test_every_rule_has_cases():
    covered = {family.rule for family in cases.families()}
    assert set(cases.STAGES) - covered == TESTED_ELSEWHERE


def test_at_least_300_malicious_cases_before_any_loop_or_profile_multiplies_them():
    names = {family.name.rpartition(".")[0] for family in cases.families() if family.rule}
    assert len(names) >= 300


def test_names_are_unique():
    names = [family.name for family in cases.families()]
    assert [name for name in set(names) if names.count(name) > 1] == []


@pytest.mark.parametrize(
    "entry",
    ["== a both overlap\nnop\n", "== a both no-such-rule\n- nop\n", "== a both accept\n- nop\n"],
)
def test_a_case_needs_a_known_rule_and_a_twin(entry):
    with pytest.raises(ValueError, match="twin"):
        list(cases.parse("topic", entry))
