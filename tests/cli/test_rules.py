"""The rule reference: it is complete, its examples are true, and the docs are current."""

import shutil
from functools import partial

import pytest

from occlum_verify.disasm.faults import STAGES
from occlum_verify.explain._rulebook import rules
from occlum_verify.reports import _rules
from occlum_verify.verifier import verify
from tests.cli import tools
from tests.support import elf

FLAGS = {"r--": elf.R, "r-x": elf.RX, "rw-": elf.RW, "rwx": elf.RWX}


def of_kind(*kinds):
    return [pytest.param(rule, id=rule.name) for rule in rules().values() if rule.kind in kinds]


def from_headers(text):
    image = elf.Image.of(b"")
    image.segments = []
    for line in text.splitlines():
        match line.partition("#")[0].split():
            case ["ENTRY", address]:
                image.e_entry = int(address, 16)
            case ["INTERP", path]:
                image.segments.append(elf.Segment(elf.PT_INTERP, content=path.encode() + b"\0"))
            case ["NOTE", "Occlum", version, profile]:
                note = elf.policy_note(profile, int(version))
                image.segments.append(elf.Segment(elf.PT_NOTE, content=note, align=4))
            case ["LOAD", address, size, flags]:
                content = (elf.LABEL + elf.UD2).ljust(int(size, 16), b"\0")
                image.segments.append(
                    elf.Segment(elf.PT_LOAD, FLAGS[flags], int(address, 16), content)
                )
            case _:
                raise ValueError(line)
    return bytes(image)


def test_every_rule_has_an_entry_with_its_stage():
    assert {name: rule.stage for name, rule in rules().items()} == {
        **STAGES,
        "untrusted-signature": 0,
        "vault-function": 4,
        "cross-check": 4,
    }
    assert [name for name, rule in rules().items() if not rule.bad] == [
        "lifter-disagrees",
        "cross-check",
    ]


@pytest.mark.parametrize("rule", of_kind("assembly", "headers"))
def test_the_bad_example_breaks_only_its_rule_and_the_good_one_is_approved(rule):
    assemble = partial(elf.build, profile={1: "gs", 2: "gs2"}[rule.policy])
    if rule.name.startswith(("piece-", "label-spacing")):
        assemble = elf.build_in_pieces
    build = assemble if rule.kind == "assembly" else from_headers
    assert verify(build(rule.good)).findings == ()
    if rule.bad:
        findings = verify(build(rule.bad)).findings
        assert {each.rule for each in findings} == {rule.name}
        assert all(each.hint for each in findings)


@pytest.mark.parametrize("rule", of_kind("shell"))
def test_the_shell_examples(rule, tmp_path):
    for name, example, status in (("bad", rule.bad, 1), ("good", rule.good, 0)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "hello.c").write_text("int main(void) { return 0; }\n")
        run = tools.run("bash", "-ec", example, cwd=tmp_path / name)
        assert run.returncode == status, run.stderr
        assert (f"[{rule.name}]" in run.stdout) == (name == "bad")
        shutil.rmtree(tmp_path / name)


def test_explain_prints_each_rule(cli):
    listed = cli("--explain").out
    for rule in rules().values():
        run = cli("--explain", rule.name)
        assert run.status == 0 and rule.name in listed
        for part in (rule.rule, rule.why, rule.good, rule.bad or ""):
            assert " ".join(part.split()) in " ".join(run.out.split())


def test_the_docs_come_from_the_same_source():
    current = (tools.ROOT / "docs" / "rules.md").read_text()
    assert current == _rules.markdown(), (
        "run: python -m occlum_verify.reports._rules > docs/rules.md"
    )
